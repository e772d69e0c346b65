"""Start and stop the control plane's processes.

They are the children of one supervisor, which is this module run as a program. It ends them and
removes their folder when the process that owns them ends. The kernel ends them if it is killed.
"""

import ctypes
import fcntl
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support import credentials, tools
from tests.support.cli import wait_until
from tests.support.run import is_supervised

_PREFIX = f"lameduck-control-plane-{os.geteuid()}-"
_PR_SET_PDEATHSIG = 1
_USERS = {
    "kubeconfig": ("admin", "system:masters"),
    "kubeconfig.controllers": ("system:kube-controller-manager", None),
    "kubeconfig.scheduler": ("system:kube-scheduler", None),
}

# Without progress notices from etcd, a watch that names no resourceVersion ends in a 504.
_ETCD = """etcd --data-dir etcd --unsafe-no-fsync --experimental-watch-progress-notify-interval 1s
    --listen-client-urls unix://etcd:1 --advertise-client-urls unix://etcd:1
    --listen-peer-urls unix://etcd:2"""
_API_SERVER = """kube-apiserver --etcd-servers unix://etcd:1 --endpoint-reconciler-type none
    --bind-address {host} --advertise-address {host} --secure-port {port}
    --tls-cert-file server.crt --tls-private-key-file server.key --client-ca-file ca.crt
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --allow-privileged
    --service-cluster-ip-range 10.96.0.0/16 --service-account-issuer https://control-plane
    --service-account-key-file server.key --service-account-signing-key-file server.key"""
_CLIENT = "--leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 500"
# Nodes send no heartbeats, so a busy machine cannot make one unreachable.
_CONTROLLERS = f"""kube-controller-manager {_CLIENT} --kubeconfig kubeconfig.controllers
    --use-service-account-credentials --service-account-private-key-file server.key
    --root-ca-file ca.crt --flex-volume-plugin-dir volume-plugins
    --horizontal-pod-autoscaler-sync-period 2s --pvclaimbinder-sync-period 1s
    --node-monitor-grace-period 24h --node-monitor-period 1s --node-eviction-rate 100
    --secondary-node-eviction-rate 100 --large-cluster-size-threshold 0"""
_SCHEDULER = f"kube-scheduler {_CLIENT} --kubeconfig kubeconfig.scheduler"


class Servers:
    def __init__(self, name):
        self.state = Path(tempfile.gettempdir(), f"{_PREFIX}{name}")

    @property
    def is_up(self):
        return is_supervised(self.state)

    @property
    def logs(self):
        files = sorted(self.state.glob("*.log"))
        return "\n".join(f"--- {each.name}\n{each.read_text()[-1500:]}" for each in files)

    def start(self, owner):
        """Start the servers, which last as long as the process whose ID is `owner`."""
        _remove_abandoned_folders()
        self.state.mkdir(mode=0o700)
        with (self.state / "supervisor.log").open("w") as log:
            supervisor = subprocess.Popen(
                [sys.executable, "-m", __name__, self.state, str(owner)],
                cwd=tools.TOOLS.parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        with supervisor.stdout:
            assert supervisor.stdout.readline(), "the control plane did not start"

    def stop(self):
        if self.is_up:
            self.signal(signal.SIGTERM)
            wait_until(lambda: not self.state.exists(), timeout=90)

    def signal(self, number):
        """SIGUSR1 kills the API server, SIGUSR2 starts it, and SIGCONT starts its clients."""
        os.kill(int((self.state / "supervisor.pid").read_text()), number)


def _remove_abandoned_folders():
    for state in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        if (state / "supervisor.pid").exists() and not is_supervised(state):
            shutil.rmtree(state, ignore_errors=True)


def _reserve_network(reservation):
    """Return N, where no other control plane uses 127.N.0.0/16 while this socket is open."""
    for number in range(100, 255):
        with suppress(OSError):
            reservation.bind(f"\0lameduck-control-plane-{number}")
            return number
    raise RuntimeError("too many control planes are running")


def _spawn(name, *command):
    def die_with_parent():
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    # Nothing of the caller's environment, so that no kubeconfig, proxy or credential gets in.
    environment = {
        "PATH": str(tools.KUBERNETES / "bin"),
        "PYTHONPATH": str(tools.TOOLS.parent),
        "GOGC": "300",
    }
    with Path(f"{name}.log").open("a") as log:
        return subprocess.Popen(
            command, env=environment, stdout=log, stderr=log, preexec_fn=die_with_parent
        )


def _supervise(owner, network):
    host = f"127.{network}.0.1"
    with socket.create_server((host, 0)) as probe:
        port = probe.getsockname()[1]
    url = f"https://{host}:{port}"
    users = {file: (url, *user) for file, user in _USERS.items()}
    credentials.write_all(Path.cwd(), [host, "127.0.0.1", "kubernetes.default.svc"], users)
    children = {}

    def start_api(*_):
        command = f"{_API_SERVER.format(host=host, port=port)} {tools.FEATURE_GATES}"
        children["apiserver"] = _spawn("apiserver", *command.split())

    def stop_api(*_):
        children["apiserver"].kill()
        children["apiserver"].wait()

    def start_clients(*_):
        kubelet = (sys.executable, "-m", f"{__package__}.kubelet", url, str(network))
        clients = {"controllers": _CONTROLLERS.split(), "scheduler": _SCHEDULER.split()}
        for name, command in (clients | {"kubelet": kubelet}).items():
            if name not in children:
                children[name] = _spawn(name, *command)

    signal.signal(signal.SIGUSR1, stop_api)
    signal.signal(signal.SIGUSR2, start_api)
    signal.signal(signal.SIGCONT, start_clients)
    try:
        children["etcd"] = _spawn("etcd", *_ETCD.split())
        start_api()
        print("started", flush=True)
        select.select([os.pidfd_open(owner)], [], [])
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for child in children.values():
            child.kill()
            child.wait()


def _main(state, owner):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    os.chdir(state)
    with Path("lock").open("w") as lock, socket.socket(socket.AF_UNIX) as reservation:
        fcntl.flock(lock, fcntl.LOCK_EX)
        Path("supervisor.pid").write_text(str(os.getpid()))
        try:
            _supervise(owner, _reserve_network(reservation))
        finally:
            shutil.rmtree(state)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), int(sys.argv[2]))
