"""Word findings as admission warnings, and new errors as a refusal.

A warning is one line. Once a request's warnings pass 4,096 characters in all, the API server cuts
each to 256 and drops the rest:
https://kubernetes.io/docs/reference/access-authn-authz/extensible-admission-controllers/#response
"""

import contextlib
import re
import sys
import textwrap
from collections.abc import Sequence

import yaml

from lameduck.check.fault import Fault
from lameduck.guards.admission.review import as_one_line
from lameduck.model.annotations import IGNORE, IGNORE_REASON, POLICY
from lameduck.model.findings import ObjectRef
from lameduck.model.words import count, listing

CHECKED_ALONE = "It was checked alone, since the API server was slow to list the related objects."

_LONGEST_WARNING = 256
_ROOM_FOR_WARNINGS = 3000
"""The rest of the 4,096 characters is left for other webhooks and for Pod Security."""
_LONGEST_NAME, _LONGEST_TEXT = 80, 600
_MOST_IN_A_REFUSAL = 10
_CODE = r"(?m)(:?)\n*((?:^    .*\n?)+)"


def warnings_for(about: ObjectRef, notices: Sequence[str], faults: Sequence[Fault]) -> list[str]:
    """Return the admission warnings for a request that creates or updates the object `about`.

    `notices` are plain messages to show first, such as why the object was checked only in part.
    Each fault follows with its cure. Each line names its object, since Helm does not say which one
    a warning is for, and kubectl drops a line that repeats another. Faults that exceed the size
    limit of the warnings are counted in a last line.
    """
    lines = [line for each in notices for line in _lines(f"{_name(about)}:", each)]
    for shown, fault in enumerate(faults):
        where = f"{_name(fault.manifest.ref)}{_container_of(fault)}:"
        own = _lines(f"{where} {fault.level}[{fault.rule.id}]:", fault.message)
        own += _lines(f"{where} cure[{fault.rule.id}]:", _cure_on_one_line(fault))
        if sum(map(len, (*lines, *own))) > _ROOM_FOR_WARNINGS:
            rest = f"{count(len(faults) - shown, 'more finding')} did not fit in this response."
            advice = f"`lameduck check --cluster -n {about.namespace}` shows them all."
            return lines + _lines(f"{_name(about)}:", f"{rest} {advice}")
        lines += own
    return lines


def refusal_for(about: ObjectRef, errors: Sequence[Fault], *, obeys_annotations: bool) -> str:
    """Return the message that refuses a workload for these errors, with cures for the first ten.

    It also says how to have the errors ignored: by the annotation `lameduck/ignore` if
    `obeys_annotations` is set, and otherwise in the values of lameduck's Helm chart.
    """
    parts = [
        f"{about} would stop badly, and its namespace has the label {POLICY}=enforce. "
        f"It brings {count(len(errors), 'new error')}:"
    ]
    for fault in errors[:_MOST_IN_A_REFUSAL]:
        head = as_one_line(f"error[{fault.rule.id}]{_container_of(fault)}: {fault.message}")
        cure = (fault.cure or fault.rule.cure).split("\n")
        shown = "\n".join(_indent_of(line) + as_one_line(line) for line in cure)
        parts.append(f"{head}\nCure: {shown}")
    if obeys_annotations:
        parts.append(
            f"To accept this as it is, annotate the workload with `{IGNORE}: "
            f"{','.join(_rules_of(errors))}`, and say why in `{IGNORE_REASON}`."
        )
    else:
        parts.append("Only an `ignore` in the config of lameduck's chart can accept this as it is.")
    parts.append(
        "If this is a rollback that cannot wait, run "
        f"`kubectl label --overwrite namespace {about.namespace} {POLICY}=warn`, and try again."
    )
    return "\n\n".join(parts)


def would_refuse(errors: Sequence[Fault]) -> str:
    """Return the warning that the policy guard would refuse a workload, but for its dry run."""
    return f"Outside its dry run, the policy guard would refuse this for {rules_in(errors)}."


def rules_in(faults: Sequence[Fault]) -> str:
    """Return the IDs of the faults' rules as a list in words, in the form `a, b and c`."""
    return listing(_rules_of(faults))


def _rules_of(faults: Sequence[Fault]) -> list[str]:
    return list(dict.fromkeys(each.rule.id for each in faults))


def _lines(head: str, text: str) -> list[str]:
    """Return a text as warnings that are short enough, of which each begins with `head`."""
    head, text = f"lameduck: {as_one_line(head)} ", as_one_line(text)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]} ..."
    # Code is copied, so a line does not end inside it. `as_one_line` has removed any NUL.
    lines = textwrap.wrap(
        re.sub("`[^`]*`", lambda code: code[0].replace(" ", "\0"), text),
        _LONGEST_WARNING,
        initial_indent=head,
        subsequent_indent=f"{head}... ",
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def _name(ref: ObjectRef) -> str:
    name = str(ref)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _container_of(fault: Fault) -> str:
    # Nothing limits the length of a container's name in an Argo Rollout.
    return f", container {fault.container[:63]}" if fault.container else ""


def _indent_of(line: str) -> str:
    return " " * (len(line) - len(line.lstrip(" ")))


def _cure_on_one_line(fault: Fault) -> str:
    """Return a fault's cure with each block of code in backticks, and its YAML in flow style.

    A script of several lines cannot be written on one, so it is left out.
    """

    def inline(block: re.Match[str]) -> str:
        code = textwrap.dedent(block[2]).strip()
        if "\n" not in code:
            return f"{block[1]} `{code}` "
        with contextlib.suppress(yaml.YAMLError):
            if isinstance(data := yaml.safe_load(code), dict):
                flow = yaml.safe_dump(
                    data, default_flow_style=True, sort_keys=False, width=sys.maxsize
                )
                return f"{block[1]} `{flow.strip()[1:-1]}` "
        return f"{'.' if block[1] else ''} `lameduck check` prints the code. "

    return re.sub(_CODE, inline, fault.cure or fault.rule.cure)
