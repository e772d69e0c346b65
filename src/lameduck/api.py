"""Check manifests, rehearse a stop and report on a cluster from Python, as in a pytest test.

Each call runs the command of its name in a subprocess. So the results are the same as on the
command line, and the caller's signal handlers and event loop are left alone.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from lameduck.model.errors import LameduckError
from lameduck.model.findings import Finding, Severity, Verdict, verdict_of

__all__ = [
    "Finding",
    "LameduckError",
    "Result",
    "Severity",
    "Verdict",
    "check",
    "rehearse",
    "report",
]

Word = str | float | os.PathLike[str]
Value = Word | bool | Sequence[Word] | None

_FAULTY, _BAD_INPUT = 1, 2


@dataclass(frozen=True)
class Result:
    """The verdict and the findings of a check, a rehearsal or a report.

    If a rehearsal was repeated, they are those of its worst run. An inconclusive result may have no
    findings, so test the verdict and not those. A result is true only if its verdict is clean.
    """

    verdict: Verdict
    findings: list[Finding]
    data: dict[str, Any] = field(repr=False)
    """The whole of the command's `--format json` output."""

    def __bool__(self) -> bool:
        return self.verdict is Verdict.CLEAN

    @property
    def rules(self) -> set[str]:
        """The rule IDs of the findings that are errors or warnings."""
        return {each.rule for each in self.findings if each.severity is not Severity.NOTE}

    def assert_clean(self) -> None:
        """Raise `AssertionError`, with each finding and its cure, unless the verdict is clean."""
        __tracebackhide__ = True
        if self.verdict is Verdict.CLEAN:
            return
        lines = [f"{self.verdict}:", *self.data.get("reasons", ())]
        lines += self.data.get("gaps", ())
        rows = self.data["workloads"] if "teams" in self.data else ()
        lines += [
            f"{row['namespace']}/{row['workload']} is {row['status']}: {row['evidence'][0]}"
            for row in rows
            if row["status"] != "sound"
        ]
        lines += [f"{each['file']}: {each['message']}" for each in self.data.get("unrendered", ())]
        serious = [each for each in self.findings if each.severity is not Severity.NOTE]
        for each in serious or (self.findings if self.verdict is Verdict.FAULTY else ()):
            where = f"{each.file}:{each.line}" if each.file else each.object.name
            lines += [f"{each.severity}[{each.rule}] {where}: {each.message}", f"cure: {each.cure}"]
        raise AssertionError("\n".join(lines))


def check(*paths: Word | Sequence[Word], **options: Value) -> Result:
    """Run `lameduck check` on files or folders, and return its result.

    With no paths, it checks the current folder, unless `cluster` is given. Each keyword is one of
    the command's flags, such as `platform="gke-spot"`. Bad input raises `LameduckError`.

    A release or a template that was not rendered in full, as when a chart is remote, raises
    nothing. It is listed in `data["unrendered"]`, and the verdict is then inconclusive unless it is
    faulty. So call `assert_clean()`: a result with no findings need not be clean.
    """
    places = [each for path in paths for each in _words(path)]
    if paths and not places:
        raise LameduckError("the list of paths is empty, so nothing was checked")
    places = places or ([] if options.get("cluster") else ["."])
    status, data = _run("check", options, ["--", *places])
    findings = msgspec.convert(data["findings"], list[Finding])
    in_doubt = bool(data["unrendered"])
    verdict = Verdict.FAULTY if status == _FAULTY else verdict_of(findings, in_doubt=in_doubt)
    return Result(verdict, findings, data)


def rehearse(
    command: Sequence[Word] | None = None,
    /,
    *,
    workload: str = "",
    name: str = "",
    **options: Value,
) -> Result:
    """Run `lameduck rehearse`, and return its result.

    Give a command as a list of words, or else `filename`, `image`, `build`, `workload`, or the
    `name` of a rehearsal in the config file. With none of these, all of that file's rehearsals run.
    Each other keyword is one of the command's flags, such as `pre_stop_sleep=2`. Bad input raises
    `LameduckError`.
    """
    if isinstance(command, str):
        raise LameduckError("give the command as a list of words, such as ['gunicorn', 'app:app']")
    if name and workload:
        raise LameduckError("give the name of a rehearsal or a workload, not both")
    arguments: list[Word] = [each for each in (name, workload) if each]
    if command is not None:
        arguments += ["--", *command]
    _, data = _run("rehearse", options, arguments)
    findings = msgspec.convert(data["findings"], list[Finding])
    return Result(Verdict(data["verdict"]), findings, data)


def report(**options: Value) -> Result:
    """Run `lameduck report` on a cluster, and return its result.

    Each keyword is one of the command's flags, such as `all_namespaces=True`. Each workload gets a
    status: `loses-work`, `at-risk`, `unknown` or `sound`. The verdict is faulty if any is as bad as
    the keyword `fail_on`, which here is `at-risk` by default. It is clean if all are `sound` and
    everything could be read, and otherwise inconclusive. Bad input raises `LameduckError`.
    """
    status, data = _run("report", {"fail_on": "at-risk"} | options, [])
    rows = data["workloads"]
    found = [*(each for row in rows for each in row["findings"]), *data["other_findings"]]
    is_shown = data["is_complete"] and not any(
        n for k, n in data["summary"].items() if k != "sound"
    )
    verdict = Verdict.CLEAN if is_shown else Verdict.INCONCLUSIVE
    findings = msgspec.convert(found, list[Finding])
    return Result(Verdict.FAULTY if status == _FAULTY else verdict, findings, data)


def _run(name: str, options: dict[str, Value], rest: Sequence[Word]) -> tuple[int, dict[str, Any]]:
    flags = [flag for option, value in options.items() for flag in _flags(option, value)]
    words = [sys.executable, "-P", "-m", "lameduck", name, *flags, "--format=json", *map(str, rest)]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8")
    try:
        data: dict[str, Any] = json.loads(done.stdout)
    except ValueError:
        data = {}
    if data and done.returncode != _BAD_INPUT:
        return done.returncode, data
    problems = [f"{each['file']}: {each['message']}" for each in data.get("problems", ())]
    message = done.stderr.rpartition("Error: ")[2].strip()
    raise LameduckError("\n".join(problems) or message or f"lameduck ended with {done.returncode}")


def _flags(option: str, value: Value) -> list[str]:
    flag = f"--{option.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if option == "pre_stop" and isinstance(value, list | tuple):
        value = json.dumps([*map(str, value)])
    return [f"{flag}={each}" for each in _words(value)]


def _words(value: Word | Sequence[Word]) -> Sequence[Word]:
    return value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
