"""Read and write a baseline: a file of known findings, so that only new ones fail a build.

It stores no line numbers or messages, so a finding still matches after edits and rewording.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from lameduck.files import write_file
from lameduck.manifests.excerpts import template_of
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Severity

if TYPE_CHECKING:
    from lameduck.check.fault import Fault

FORMAT = 1

BaselineEntry = tuple[str, ...]
_FIELDS = ("file", "kind", "namespace", "name", "container", "rule")


class Baseline(Struct, frozen=True):
    """The findings that a user has accepted in a baseline file, which `check` does not report.

    `entries` maps a finding's file, kind, namespace, name, container and rule ID to the severity
    that was accepted. `folder` is the folder to which the files are relative.
    """

    folder: Path
    entries: dict[BaselineEntry, Severity]

    def covers(self, fault: Fault) -> bool:
        """Return whether the fault is among the findings that the user's baseline file accepts.

        An entry with no namespace still covers its object once a release gives the object one. A
        fault that has become more severe than its entry is not covered.
        """
        file, kind, namespace, *rest = _entry(fault, self.folder)
        accepted = (self.entries.get((file, kind, each, *rest)) for each in (namespace, ""))
        return any(each and each.rank <= fault.level.rank for each in accepted)


def read_baseline(path: Path) -> Baseline:
    """Read a baseline file, or raise an error that says why it is not one."""
    try:
        data = json.loads(path.read_bytes())
        if data["schema"] > FORMAT:
            raise LameduckError(f"the baseline {path} is from a newer lameduck")
        # An entry with no severity accepts any.
        entries = {
            tuple(each[key] for key in _FIELDS): Severity(each.get("severity", "error"))
            for each in data["findings"]
        }
    except FileNotFoundError as error:
        hint = f"Make one with --write-baseline {path}"
        raise LameduckError(f"there is no baseline {path}", hint=hint) from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise LameduckError(f"{path} is not a baseline that --write-baseline made") from error
    return Baseline(path.resolve().parent, entries)


def write_baseline(path: Path, faults: Iterable[Fault]) -> int:
    """Write the faults as a baseline file, and return the number of entries.

    Raise `LameduckError` rather than write over a file that is neither empty nor a baseline.
    """
    if path.is_file() and path.stat().st_size:
        read_baseline(path)  # Never write over some other file.
    mildest_first = sorted(faults, key=lambda fault: -fault.level.rank)
    entries = {_entry(fault, path.resolve().parent): fault.level for fault in mildest_first}
    findings = [
        dict(zip(_FIELDS, entry, strict=True), severity=severity)
        for entry, severity in sorted(entries.items())
    ]
    text = json.dumps({"schema": FORMAT, "findings": findings}, indent=2) + "\n"
    try:
        write_file(path, text.encode())
    except LameduckError as error:
        raise LameduckError(f"the baseline {path} was not written: {error.message}") from None
    return len(entries)


def _entry(fault: Fault, folder: Path) -> BaselineEntry:
    file, ref = Path(template_of(fault.manifest.document)), fault.manifest.ref
    name = Path(os.path.relpath(file.resolve(), folder)) if file.exists() else file
    return name.as_posix(), ref.kind, ref.namespace, ref.name, fault.container or "", fault.rule.id
