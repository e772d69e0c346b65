"""What users' programs may rely on. A line of contract.txt may be added, but never removed."""

import inspect
import shutil
import sqlite3
import typing
from contextlib import closing
from enum import Enum
from pathlib import Path

import click
import msgspec
import pytest
import yaml

from lameduck import api, worker
from lameduck.cli import main
from lameduck.controller import metrics
from lameduck.drain.outcome import DrainOutcome
from lameduck.drain.plan.result import DrainPlan
from lameduck.kube.hold import Hold
from lameduck.model import annotations
from lameduck.model.rules import RULES
from lameduck.record.termination import Termination
from lameduck.report.result import FleetReport
from lameduck.why.explain import WhyReport
from tests.support.chart import CHART
from tests.support.cli import lameduck, rehearse
from tests.support.servers import toy

HERE = Path(__file__).parent
PINNED = (HERE / "contract.txt").read_text().splitlines()


def paths_in(data, prefix=""):
    for each in data if isinstance(data, list) else ():
        yield from paths_in(each, prefix)
    for name, value in data.items() if isinstance(data, dict) else ():
        yield prefix + name
        yield from paths_in(value, f"{prefix}{name}.")


def fields_of(kind, prefix):
    if isinstance(kind, type) and issubclass(kind, Enum):
        yield from (f"{prefix}={each.value}" for each in kind)
    elif typing.get_origin(kind) is typing.Literal:
        yield from (f"{prefix}={each}" for each in typing.get_args(kind))
    elif isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        for field in msgspec.structs.fields(kind):
            yield (path := f"{prefix}.{field.encode_name}")
            yield from fields_of(field.type, path) if field.encode_name != "record" else ()
    for each in typing.get_args(kind):
        yield from fields_of(each, prefix)


def flags():
    context = click.Context(main)
    for name in main.list_commands(context):
        for option in main.get_command(context, name).params:
            yield from (f"{name} {each}" for each in option.opts if each.startswith("-"))
            choices = getattr(option.type, "choices", ())
            yield from (f"{name} {option.opts[-1]}={each}" for each in choices)


def series():
    made = metrics.Metrics(2)
    made.show_gauges({n: {} if n == "hold_used_ratio" else 0 for n in metrics._OF_GUARDS}, 0)
    for each in made.registry._collector_to_names | made._hourly._registry._collector_to_names:
        if hasattr(each, "_labelnames"):
            yield f"{each._name} {each._type} {','.join(each._labelnames)}".strip()


def python_names():
    for module in (api, worker):
        for name in module.__all__:
            thing = getattr(module, name)
            members = vars(thing) if inspect.isclass(thing) else {"": thing}
            for member, value in members.items():
                if member == "__init__" or not member.startswith("_"):
                    given = inspect.signature(value).parameters if inspect.isfunction(value) else ()
                    path = f"{module.__name__}.{name}.{member}".rstrip(".")
                    yield from (path, *(f"{path} {each}" for each in given if each != "self"))


SHAPES = {
    "watch": Termination,
    "why": WhyReport,
    "drain": DrainOutcome,
    "plan": DrainPlan,
    "hold": Hold,
    "report": FleetReport,
}
PROMISES = {
    "flag": flags,
    "rule": lambda: RULES,
    "metric": series,
    "python": python_names,
    "annotation": lambda: (v for k, v in vars(annotations).items() if k.isupper() and "/" in v),
    "value": lambda: paths_in(yaml.safe_load((CHART / "values.yaml").read_text())),
    "json": lambda: (path for name, kind in SHAPES.items() for path in fields_of(kind, name)),
    "check": lambda: paths_in(
        lameduck("check", CHART.parents[1] / "examples/shop", "--diff", "--timeline", JSON).json
    ),
}
JSON = "--format=json"


def assert_pinned(kind, found):
    pinned = {line for line in PINNED if line.startswith(f"{kind} ")}
    found = {f"{kind} {each}" for each in found}
    assert not pinned - found, "A promise to users is broken."
    assert not found - pinned, "Add to contract.txt:\n" + "\n".join(sorted(found - pinned))


@pytest.mark.parametrize("kind", PROMISES)
def test_nothing_is_lost_and_all_is_pinned(kind):
    assert_pinned(kind, PROMISES[kind]())


@pytest.mark.costly
def test_a_rehearsals_fields(port, url):
    paths = paths_in(rehearse(toy(port), f"--url={url}", "--pre-stop=true").json)
    # These are keyed by what happened.
    assert_pinned(
        "rehearse",
        (e for e in paths if not {"outcomes", "rules", "verdicts"} & set(e.split(".")[:-1])),
    )


def test_a_history_of_format_1_opens_whole(tmp_path):
    shutil.copy(HERE / "history-1.db", db := tmp_path / "history.db")
    with closing(sqlite3.connect(db)) as stored:
        uids = {uid for (uid,) in stored.execute("SELECT uid FROM terminations")}
    records = lameduck("history", f"--db={db}", "--records", "--limit=999", JSON).json["records"]
    assert ({each["uid"] for each in records}, len(records) > 30) == (uids, True)
    assert_pinned("history", paths_in(lameduck("history", f"--db={db}", JSON).json))
