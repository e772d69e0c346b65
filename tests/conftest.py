import gc
import os
import shutil
import signal
import tempfile
from collections import Counter

import pytest
from hypothesis import settings

from tests.support import tools
from tests.support.ports import free_port
from tests.support.run import LOCKS, OWNER

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite(
    "tests.support.chart",
    "tests.support.cli",
    "tests.support.cluster",
    "tests.support.jobs",
    "tests.support.servers",
)

pytest_plugins = ["tests.control_plane.fixtures", "tests.lab.fixtures"]

# Under `&` or nohup these are ignored, and so they would be by each program that the tests stop.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

os.environ["PATH"] = tools.PATH
# No test may reach a real cluster or cloud account.
os.environ["KUBECONFIG"] = os.devnull
os.environ["KUBERC"] = "off"
os.environ.pop("KUBERNETES_SERVICE_HOST", None)
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# On GitHub's runners, no test may write the job's summary or take its paths from the job.
for name in [name for name in os.environ if name.startswith("GITHUB_")]:
    del os.environ[name]
# Other tests' releases of the chart are not to be found.
os.environ["LAMEDUCK_CONTROLLER_NAMESPACE"] = "lameduck"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Import the tests with the garbage collector off, since nearly all that they make is kept."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(each.longrepr[-1].removeprefix("Skipped: ") for each in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.line(f"Skipped {count} of the tests. Each {reason}.")


def pytest_unconfigure():
    if os.getpid() == OWNER:
        shutil.rmtree(LOCKS, ignore_errors=True)


@pytest.fixture(scope="session")
def data_folders(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(autouse=True)
def data_folder(data_folders, monkeypatch):
    """Give each test a history of its own, so that none touches the caller's."""
    # pytest's `mktemp` lists all the earlier folders each time, which adds up to seconds.
    monkeypatch.setenv("LAMEDUCK_DB", f"{tempfile.mkdtemp(dir=data_folders)}/history.db")


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def url(port):
    return f"http://127.0.0.1:{port}/slow"
