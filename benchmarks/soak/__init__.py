"""Every guard is on, while all that stops pods or the controller happens in turn.

LAMEDUCK_SOAK_MINUTES is its length, which is 20 unless given. Each step runs at least once.
LAMEDUCK_SOAK_STEPS chooses the steps, as in `rollout,api_restart`.

`steps` acts on the lab, while `traffic` and `audit` collect evidence that does not come from
lameduck. `causes` and `accounts` judge that evidence afterwards, and `figures` reports.
"""

import itertools
import json
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, a_lab, load_own_image
from benchmarks.soak import audit, traffic
from benchmarks.soak.evidence import Evidence
from benchmarks.soak.figures import figures_of
from benchmarks.soak.steps import STEPS, Soak
from tests.support.aws import Aws
from tests.support.chart import Release
from tests.support.jobs import Queue


def measure() -> Iterator[Figure]:
    seconds, steps = _settings()
    folder = Path(tempfile.mkdtemp(prefix="lameduck-soak-"))
    yield Figure("the evidence is kept in", str(folder))
    yield from figures_of(collect(seconds, steps, folder), folder / "lost-requests.txt")


def _settings() -> tuple[float, list[str]]:
    minutes = os.environ.get("LAMEDUCK_SOAK_MINUTES") or "20"
    if not minutes.isdecimal():
        sys.exit(f"LAMEDUCK_SOAK_MINUTES must be a whole number, and is {minutes!r}.")
    steps = (os.environ.get("LAMEDUCK_SOAK_STEPS") or ",".join(STEPS)).split(",")
    if unknown := [each for each in steps if each not in STEPS]:
        sys.exit(f"The soak has no step {unknown[0]!r}. Its steps are {', '.join(STEPS)}.")
    return 60 * int(minutes), steps


def collect(seconds: float, steps: list[str], folder: Path) -> Evidence:
    """Repeat the steps for that long, and leave the logs of what happened in `folder`."""
    with (
        a_lab() as lab,
        audit.logging_to(lab, folder),
        Release(lab) as chart,
        Aws(lab.listener()) as aws,
        Queue(lab.listener()) as queue,
    ):
        load_own_image(lab)
        soak = Soak(lab, chart, aws, queue)
        soak.begin()
        with traffic.sending(lab, folder, longest=seconds + 3600):
            try:
                _repeat(soak, steps, seconds)
            except AssertionError:
                # What happened until then is still judged, and may show why.
                soak.actions.failure = traceback.format_exc()
        cut_jobs, records = soak.end()
        (folder / "records.json").write_text(json.dumps(records))
        return Evidence(
            soak.actions,
            audit.read(folder, lab.api_server_log),
            traffic.read(folder),
            len(queue.jobs),
            cut_jobs,
            records,
        )


def _repeat(soak: Soak, steps: list[str], seconds: float) -> None:
    ends_at = time.monotonic() + seconds
    for number, step in enumerate(itertools.cycle(steps)):
        if number >= len(steps) and time.monotonic() > ends_at:
            return
        soak.run(step)
