"""Own the lab's namespaces, and remove all of it once told to or once the owner has gone."""

import contextlib
import fcntl
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.lab.programs import CONTROLLERS
from tests.support.cli import wait_until
from tests.support.run import is_supervised

PREFIX = "lameduck-lab-"
# Not TMPDIR, since the sockets below it must have short paths.
HOME = Path("/tmp")


def make_cgroups(state, node):
    """They nest under the caller's, so that the caller's limits go on applying."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    groups = []
    for controller in (*CONTROLLERS, "name=systemd"):
        path = next(path for names, path in own.items() if controller in names.split(","))
        parent = Path("/sys/fs/cgroup", controller.removeprefix("name="), path.lstrip("/"))
        groups.append(group := parent / f"{state.name}-n{node}")
        with (state / "cgroups").open("a") as record:
            print(group, file=record)
        group.mkdir(exist_ok=True)
        for name in ("cpuset.cpus", "cpuset.mems") if controller == "cpuset" else ():
            (group / name).write_text((parent / name).read_text())
        if controller == "cpu":
            # By default a whole node weighs as much as one process, and other tests starve it.
            (group / "cpu.shares").write_text("4096")
    return groups


def sweep():
    """Remove what is left of labs whose keepers were killed."""
    for state in HOME.glob(f"{PREFIX}*"):
        is_ours = not state.is_symlink() and state.stat().st_uid == os.geteuid()
        if is_ours and (state / "lock").exists() and not is_supervised(state):
            _remove(state)


def _remove(state):
    def is_removed(group):
        for folder, _, _ in os.walk(group, topdown=False):
            with contextlib.suppress(OSError):
                Path(folder).rmdir()
        return not Path(group).exists()

    record = state / "cgroups"
    groups = record.read_text().splitlines() if record.exists() else []
    wait_until(lambda: all(map(is_removed, groups)), timeout=300)
    shutil.rmtree(state, ignore_errors=True)


def _keep(state, owner):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with (state / "lock").open("w") as lock, socket.create_server(("127.0.0.1", 0)) as door:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (state / "keeper.pid").write_text(str(os.getpid()))
        (state / "port").write_text(str(door.getsockname()[1]))
        unshare = ["unshare", "--pid", "--net", "--mount-proc", "--kill-child"]
        init = [sys.executable, Path(__file__).with_name("door.py"), str(door.fileno())]
        with subprocess.Popen(
            [*unshare, *init], stdin=subprocess.PIPE, pass_fds=[door.fileno()]
        ) as inside:
            try:
                ends = [os.pidfd_open(pid) for pid in (inside.pid, owner) if pid]
                select.select(ends, [], [])
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                inside.communicate()
                _remove(state)


if __name__ == "__main__":
    _keep(Path(sys.argv[1]), int(sys.argv[2]))
