"""Requests to a Service in the lab, counted by something other than lameduck."""

import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support.cli import wait_until
from tests.support.pods import named

_SENDER = """
import select, socket, sys
sent = lost = 0
while sent < 5000 and not select.select([sys.stdin], [], [], 0.02)[0]:
    sent += 1
    try:
        with socket.socket() as connection:
            connection.settimeout(1)
            try:
                connection.connect((sys.argv[1], 80))
            finally:
                port = connection.getsockname()[1]
            # The kernel accepts at once, but the server may be held up before it answers.
            connection.settimeout(10)
            connection.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
            assert b" 200 " in connection.recv(99)
    except (OSError, AssertionError) as error:
        lost += 1
        if not isinstance(error, ConnectionRefusedError):
            print(f"request {sent} from port {port}: {error!r}", file=sys.stderr)
    if sent == 25:
        print(lost, flush=True)
print(sent, lost)
"""


SERVICE = named(
    "Service",
    "web",
    spec={"selector": {"serves": "web"}, "ports": [{"port": 80, "targetPort": 8080}]},
)


def await_service(lab, name, timeout=60):
    """Wait until a connection to the Service's port 80 is accepted, and return its address."""
    address = lab.get(f"service/{name}")["spec"]["clusterIP"]
    connect = f"import socket; socket.create_connection(('{address}', 80), 1)"
    reaches = [*lab.inside, sys.executable, "-c", connect]
    wait_until(lambda: subprocess.run(reaches, capture_output=True).returncode == 0, timeout, 0.2)
    return address


@contextmanager
def traffic_to(lab):
    """Send requests to SERVICE during the block, then fill in their counts and delete it."""
    counts = SimpleNamespace()
    command = [*lab.inside, sys.executable, "-c", _SENDER, await_service(lab, "web")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as sender:
        assert sender.stdout.readline() == "0\n"
        yield counts
        counts.sent, counts.lost = map(int, sender.communicate()[0].split())
    # An unanswered connection stays in conntrack for two minutes, and would take a later one
    # from the same port to the dead pod. So the next run gets a new address.
    lab.kubectl("delete", "service/web")
