"""Private namespaces with no route out, which vanish with all that runs in them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.lab import keeper, programs
from tests.support.cli import wait_until
from tests.support.run import is_supervised
from tests.support.tools import TOOLS


class Sandbox:
    """A subclass says in `_start` what runs in it."""

    def __init__(self, name):
        self.state = keeper.HOME / f"{keeper.PREFIX}{name}"

    @property
    def environment(self):
        return programs.environment()

    @property
    def is_up(self):
        return is_supervised(self.state)

    def up(self, owner):
        """It lasts as long as the process `owner`, or with 0 until `down`."""
        keeper.sweep()
        self.state.mkdir(mode=0o700)
        try:
            self._start(owner)
        except BaseException as error:
            for log in sorted([*self.state.glob("*.log"), *self.state.glob("n1/*.log")]):
                error.add_note(f"--- {log.name}\n{log.read_text()[-800:]}")
            self.down()
            raise

    def down(self):
        if self.is_up:
            os.kill(self._pid("keeper"), signal.SIGTERM)
            # On a busy machine, a lab that has run every test can take over 90 s to remove.
            wait_until(lambda: not self.state.exists(), timeout=600, every=0.2)
        keeper.sweep()

    @property
    def inside(self):
        """A prefix for a command that must reach pods or Services."""
        return ["nsenter", f"--target={self._pid('init')}", "--net"]

    def make_namespaces(self, owner):
        command = [sys.executable, "-m", keeper.__name__, self.state, str(owner)]
        with (self.state / "keeper.log").open("w") as log:
            kept = subprocess.Popen(
                command,
                cwd=TOOLS.parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        with kept.stdout:
            assert kept.stdout.readline(), "the lab's namespaces could not be made"
        _, init = psutil.Process(kept.pid).children(recursive=True)
        (self.state / "init.pid").write_text(str(init.pid))

    def _spawn_in_cgroups(self, name, number, unshare, script):
        join = 'script=$1; shift; for group; do echo $$ >"$group/cgroup.procs"; done'
        groups = keeper.make_cgroups(self.state, number)
        line = f'{join}; exec {unshare} bash "$script" $0'
        self._spawn(name, "sh", "-ec", line, number, Path(__file__).with_name(script), *groups)

    def _entering(self, command):
        wholly = [*self.inside, "--pid", "--mount", "env", f"--chdir={self.state}"]
        return [*wholly, *map(str, command)]

    def _run(self, *command):
        done = subprocess.run(
            self._entering(command), env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    def _spawn(self, name, *command):
        with (self.state / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                self._entering(command),
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self.state / f"{name}.pid").write_text(str(process.pid))

    def _pid(self, name):
        return int((self.state / f"{name}.pid").read_text())
