"""Run lameduck as a process, as users do, or in the test's own process where that is enough."""

import contextlib
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil
from click.testing import CliRunner

from lameduck.cli import main

LAMEDUCK = str(Path(sys.executable).with_name("lameduck"))
_HELD_UP = ("lameduck was held up for", "This machine was too busy")
_MOST_REHEARSALS = 3


@dataclass
class Run:
    """What one run of lameduck printed, and its exit status."""

    status: int
    stdout: str
    stderr: str

    @cached_property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    @property
    def records(self):
        assert self.status != 2, self.stderr
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def said(self):
        """Both streams as one line, so that a test need not know where the text was wrapped."""
        return " ".join(f"{self.stdout} {self.stderr}".split())

    @property
    def verdict(self):
        assert self.status == {"clean": 0, "faulty": 1, "inconclusive": 3}[self.json["verdict"]]
        return self.json["verdict"]

    @property
    def container(self):
        return self.json["containers"][0]

    @property
    def requests(self):
        return self.json["requests"]

    def rules(self, severity):
        return {each["rule"] for each in self.json["findings"] if each["severity"] == severity}

    @property
    def errors(self):
        return self.rules("error")

    def finding(self, rule):
        (found,) = [each for each in self.json["findings"] if each["rule"] == rule]
        return found

    def assert_all_in_flight_were(self, fate):
        """At the signal, lameduck has a batch of 4 in flight, so at least 4 had this fate.

        If the signal is a moment late, one more may have been sent on an idle connection. It
        shares their fate, or else the server closed that connection without reading it.
        """
        in_flight = self.requests["in_flight"]
        assert in_flight[fate] == in_flight["sent"] - in_flight["keepalive_race"] >= 4

    def assert_refused(self, *phrases):
        assert self.status == 2, self
        assert "Traceback" not in self.stderr
        assert not self.stdout
        for phrase in phrases:
            assert phrase in " ".join(self.stderr.split())


def lameduck(*arguments, **settings):
    """Run lameduck as a process, and wait for it to end.

    A rehearsal is run again if lameduck itself says that the machine was too busy for a verdict.
    """
    for _ in range(_MOST_REHEARSALS):
        run = _run_once(*arguments, **settings)
        if run.status != 3 or not any(words in run.said for words in _HELD_UP):
            break
    return run


def _run_once(*arguments, cwd=None, env=None, prefix=(), stdin="", program=LAMEDUCK):
    done = subprocess.run(
        [*prefix, program, *map(str, arguments)],
        capture_output=True,
        text=True,
        input=stdin,
        cwd=cwd,
        env={**os.environ, **(env or {})},
    )
    return Run(done.returncode, done.stdout, done.stderr)


def in_process(*arguments, cwd=".", stdin=""):
    """Run a command that needs no signals, real pipes or event loop of its own, such as `check`."""
    try:
        with contextlib.chdir(cwd):
            result = CliRunner().invoke(
                main,
                [str(each) for each in arguments],
                input=stdin,
                catch_exceptions=False,
                prog_name="lameduck",
                terminal_width=78,
            )
    finally:
        # Commands turn the garbage collector off, since their process is about to end.
        gc.unfreeze()
        gc.enable()
    return Run(result.exit_code, result.stdout, result.stderr)


class Background:
    """A lameduck that goes on running, with what it has printed so far."""

    def __init__(self, *arguments, prefix=(), env=None):
        self._folder = tempfile.TemporaryDirectory()
        self._files = [Path(self._folder.name, name) for name in ("out", "err")]
        with self._files[0].open("w") as out, self._files[1].open("w") as err:
            self.process = subprocess.Popen(
                [*prefix, LAMEDUCK, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env={**os.environ, **(env or {})},
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.so_far.stderr)
        self._folder.cleanup()

    @property
    def so_far(self):
        out, err = (file.read_text() for file in self._files)
        return Run(self.process.poll(), out[: out.rfind("\n") + 1], err)

    @property
    def innermost(self):
        """The process of lameduck itself, where the prefix command has forked to run it."""
        return psutil.Process(self.process.pid).children()[0]

    def await_words(self, words, times=1, timeout=120):
        wait_until(lambda: self.so_far.said.count(words) >= times or self._has_died(), timeout)
        return self

    def await_records(self, count, timeout=120):
        wait_until(lambda: len(self.so_far.records) >= count or self._has_died(), timeout, 0.1)
        return self.so_far.records

    def end(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.wait()

    def wait(self, timeout=120):
        self.process.wait(timeout)
        return self.so_far

    def _has_died(self):
        assert self.process.poll() is None, self.so_far


def rehearse(command, *flags, **settings):
    return lameduck(
        "rehearse", "--format=json", "--log-lines=20", *flags, "--", *command, **settings
    )


def best_of_three(attempt, hit_the_window):
    """Return the result of `attempt`, which is made again, at most twice, if it missed its window.

    This is only for a behaviour that is itself a short window of time, such as an exit just before
    SIGKILL. A process that is held up misses it once, and a fault in lameduck every time.
    """
    for _ in range(3):
        if hit_the_window(result := attempt()):
            break
    return result


def exited_in_time(run):
    return not run.container["killed"]


def wait_until(condition, timeout=90, every=0.02):
    """A costly condition, such as one that runs kubectl, rests for about as long as it works."""
    give_up_at = time.monotonic() + timeout
    asked_at = time.monotonic()
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never held"
        time.sleep(max(every, min(time.monotonic() - asked_at, 0.5)))
        asked_at = time.monotonic()
    return value
