"""Send requests to the Service `web`, and learn from conntrack where kube-proxy sent each one."""

import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.soak.evidence import Request
from tests.support.cli import wait_until
from tests.support.traffic import SERVICE, await_service

_RECOVERS_WITHIN = 240
# The second `src` is where the answer is expected from, which is the pod.
_NEW_ENTRY = re.compile(r"^\[([\d.]+) *\].*? sport=(\d+) .*? src=(\S+)", re.M)


@contextmanager
def sending(lab, folder: Path, *, longest: float) -> Iterator[None]:
    """Send requests during the block, or for `longest` seconds, and log them in `folder`."""
    address, entries = lab.get("service/web")["spec"]["clusterIP"], folder / "conntrack.log"
    follow = ["conntrack", "--event", "--event-mask=NEW", "--output=timestamp"]
    follow = [*lab.inside_node("n1"), *follow, f"--orig-dst={address}", "--buffer-size=8000000"]
    send = [*lab.inside, sys.executable, Path(__file__).with_name("sender.py")]
    with (
        entries.open("w") as log,
        (folder / "requests.jsonl").open("w") as requests,
        subprocess.Popen(follow, env=lab.environment, stdout=log, stderr=log) as conntrack,
    ):
        try:
            wait_until(lambda: await_service(lab, "web") and "NEW" in entries.read_text(), 60, 0.2)
            with subprocess.Popen(
                [*send, address, str(longest)], stdin=subprocess.PIPE, stdout=requests
            ) as sender:
                yield
                assert sender.poll() is None, "the sender ended before the soak did"
        finally:
            conntrack.terminate()


def await_routing(lab, pod: str) -> None:
    """Wait until the EndpointSlice controller and kube-proxy both follow changes to pods again.

    The test is that `pod`, a server, joins a Service whose EndpointSlice was already there.
    """
    mark = f"t{time.time_ns()}"
    spec = SERVICE["spec"] | {"selector": {"joins": mark}}
    lab.apply(SERVICE | {"metadata": {"name": mark}, "spec": spec})
    its_slices = ("endpointslices", f"--selector=kubernetes.io/service-name={mark}")
    wait_until(lambda: lab.get(*its_slices)["items"], _RECOVERS_WITHIN, 1)
    lab.kubectl("label", "--overwrite", "pod", pod, f"joins={mark}")
    await_service(lab, mark, _RECOVERS_WITHIN)
    lab.kubectl("delete", "service", mark)


def read(folder: Path) -> list[Request]:
    """Return the requests that `sending` logged, in the order in which they began."""
    entries = defaultdict(list)
    for at, port, backend in _NEW_ENTRY.findall((folder / "conntrack.log").read_text()):
        entries[int(port)].append((float(at), backend))
    requests = []
    lines = (folder / "requests.jsonl").read_text().splitlines()
    for at, port, *outcome in sorted(map(json.loads, lines), reverse=True):
        # An entry belongs to the last request from its port that had begun when it was logged.
        backend = None
        while entries[port] and entries[port][-1][0] >= at:
            _, backend = entries[port].pop()
        requests.append(Request(at, port, *outcome, backend))
    return requests[::-1]
