"""A server's config file may be in its image, may compute its settings, and may trap signals."""

import json

import pytest

from lameduck.model.shell.expansion import UNKNOWN
from lameduck.workload.config_files import config_entries
from tests.support.manifests import faults, mounting, report
from tests.support.repository import alarms, checked

VARIABLES = {"SET": "90", "SECRET": UNKNOWN}
HOOK = "hook-master-start = unix_signal:15 gracefully_kill_them_all"
WRONG = "wrong-stop-signal"


def built(folder, command, files, lines=""):
    dockerfile = f"FROM ruby:3.3\nWORKDIR /app\nCOPY . .\n{lines}\nCMD {json.dumps(command)}"
    files = {f"cart/{name}": text for name, text in {"Dockerfile": dockerfile, **files}.items()}
    return alarms(checked(folder, files))


@pytest.mark.parametrize(
    ("form", "text", "value"),
    [
        ("python", "t = 2 * 60", "120"),
        ("python", "t = int(os.getenv('X', '120'))", "120"),
        ("python", "t = int(os.environ.get('SET', 5))", "90"),
        ("python", "t = int(os.environ.get('X') or 7)", "7"),
        ("python", "a = int(os.environ['SET'])\nt = a - 5\nt += 1", "86"),
        ("python", "t = int(os.getenv('SECRET', '1'))", UNKNOWN),
        ("python", "t = int(os.environ['X'])", UNKNOWN),
        ("python", "load_dotenv()\nt = os.getenv('X', 1)", UNKNOWN),
        ("python", "t = 1\nif debug:\n    t = 2", UNKNOWN),
        ("python", "t = settings.T", UNKNOWN),
        ("python", "from base import t", UNKNOWN),
        ("python", "t = 1 / 0", UNKNOWN),
        ("python", "t = 'a' * 9999999999", UNKNOWN),
        ("ruby", "t 30 # seconds", "30"),
        ("ruby", "t ENV.fetch('X') { 2 * 60 }.to_i", "120"),
        ("ruby", 't Integer(ENV.fetch("SET", 5))', "90"),
        ("ruby", "a = (ENV['X'] || 15).to_i\nt(a / 2)", "7"),
        ("ruby", "t ENV.fetch('SECRET', 5)", UNKNOWN),
        ("ruby", "t 5 if development", UNKNOWN),
        ("ruby", "if a\n  t 5\nelse\n  t 9\nend", UNKNOWN),
        ("ruby", "if a\n  u 5\nend\nt 9", "9"),
        ("yaml", ":t: <%= ENV.fetch('X', 120) %>", "120"),
        ("yaml", ":t: <%= Settings.t %>", UNKNOWN),
        ("yaml", "<% if a %>\n:t: 5\n<% end %>", UNKNOWN),
        ("yaml", "<% if a %>\n:u: 5\n<% end %>\n:t: 9", "9"),
        ("properties", "t=${X:45s}", "45s"),
        ("properties", "t=${SET:45s}", "90"),
    ],
)
def test_a_computed_setting_has_its_real_value_or_is_unknown(form, text, value):
    assert dict(config_entries(text, form, VARIABLES.get))[("t",)] == value


@pytest.mark.parametrize(
    ("main", "is_too_long", "is_unknown"),
    [
        ({}, False, False),
        ({"env": {"DRAIN": "120"}}, True, False),
        ({"envFrom": [{"secretRef": {"name": "web"}}]}, False, True),
        ({"command": ["sh", "-c", "DRAIN=$(cat /t) exec gunicorn a:b"]}, False, True),
    ],
)
def test_a_computed_drain_time_is_never_the_default(main, is_too_long, is_unknown):
    files = {"gunicorn.conf.py": "graceful_timeout = int(os.getenv('DRAIN', '10'))"}
    objects = mounting(files, grace=15, **{"command": ["gunicorn", "a:b"], **main})
    assert faults(objects) == ({"warning drain-exceeds-grace"} if is_too_long else set())
    assert bool(report(objects).coverage.unknown_programs) == is_unknown


@pytest.mark.parametrize(
    ("args", "text", "lines", "is_cured"),
    [
        (["--ini", "/app/u.ini"], HOOK, "", True),
        (["u.ini"], HOOK, "", True),
        (["--ini=u.ini:web"], HOOK, "", True),
        ([], HOOK, "ENV UWSGI_INI=u.ini", True),
        (HOOK.replace("hook", "--hook").split(" = "), "", "", True),
        ([], "", 'ENV UWSGI_HOOK_MASTER_START="unix_signal:15 gracefully_kill_them_all"', True),
        (["u.ini"], "", f"RUN echo '{HOOK}' >> u.ini", True),
        (["--ini", "u.ini"], f"; {HOOK}", "", False),
        (["--master"], HOOK, "", False),
    ],
)
def test_the_cure_for_uwsgi_is_seen_in_its_image(tmp_path, args, text, lines, is_cured):
    found = built(tmp_path, ["uwsgi", *args], {"u.ini": f"[uwsgi]\n{text}\n"}, lines)
    assert found == ([] if is_cured else [f"warning {WRONG}"])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"u.rb": "Signal.trap 'TERM' do\n  Process.kill 'QUIT', Process.pid\nend"}, []),
        ({"u.rb": "trap(:SIGTERM) { Process.kill :QUIT, $$ }"}, []),
        ({"u.rb": "require_relative 'signals'"}, [f"warning {WRONG}"]),
        ({}, [f"warning {WRONG}"]),
        ({"u.rb": "# Signal.trap 'TERM'\ntimeout 9"}, [f"error {WRONG}"]),
    ],
)
def test_a_config_file_that_may_trap_the_signal_gives_no_error(tmp_path, files, expected):
    assert built(tmp_path, ["unicorn", "-c", "u.rb"], files) == expected


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("ini", "a" + " " * 200_000 + "b\ntimeout = 5"),
        ("python", "#" + "environ[" * 30_000 + "\ntimeout = 5"),
        ("yaml", "#" + "<%" * 50_000 + "\ntimeout: <%= 5 %>"),
    ],
    ids=["spaces", "brackets", "tags"],
)
def test_a_long_repetition_hides_no_setting(form, text):
    assert config_entries(text, form)[-1] == (("timeout",), "5")
