"""Print the history of terminations as text, JSON, CSV or HTML."""

import json
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice

import msgspec

from lameduck.model.durations import seconds
from lameduck.model.rules import RULES
from lameduck.model.rules.relations import CURED_BY_MORE_GRACE, Relation, causes_of
from lameduck.model.words import count
from lameduck.output.csv import write_csv
from lameduck.output.layout import aligned
from lameduck.output.records.record import print_record, record_as_json
from lameduck.output.terminal import Page, print_json
from lameduck.record.history import History, Period, WorkloadSummary

FORMATS = ("text", "json", "csv", "html")
_ROWS_IN_TEXT = 20
_ROWS_IN_HTML = 200
_HEADINGS = ("STOPS", "FAULTY", "UNKNOWN", "MEDIAN", "WORST", "GRACE")
_RECORD_COLUMNS = (
    *("cluster", "at", "namespace", "workload", "pod", "uid", "container", "node", "cause"),
    *("verdict", "stop_seconds", "grace_seconds"),
)
_NOTHING = "No recorded termination matches."


def render_ranking(history: History, form: str, limit: int | None) -> None:
    """Print a ranking of workloads by how badly their pods have terminated, with the worst first.

    `form` is the output format, and `limit` is the most workloads to print. If that is None, text
    shows 20, HTML 200, and JSON and CSV all of them.
    """
    ranking = history.ranking()
    if form == "json":
        print_json({"schema": 1, "workloads": ranking[:limit]})
    elif form == "csv":
        write_csv(WorkloadSummary.__struct_fields__, map(msgspec.structs.astuple, ranking[:limit]))
    elif form == "html":
        sys.stdout.buffer.write(_ranking_as_html(ranking, history.periods(), limit).encode())
    else:
        _print_ranking(Page(sys.stdout), ranking, limit or _ROWS_IN_TEXT)


def render_records(history: History, form: str, limit: int | None) -> None:
    """Print at most `limit` recorded pod terminations to stdout, the newest first.

    `form` is "text", "json" or "csv". If `limit` is None, text shows 20, and JSON and CSV all.
    """
    found = islice(history.records(), limit or (_ROWS_IN_TEXT if form == "text" else None))
    objects = (record_as_json(record, cluster.name) for cluster, record in found)
    if form == "json":
        # The records are written one at a time, since there may be millions.
        sys.stdout.write('{"schema": 1, "records": [')
        for number, each in enumerate(objects):
            sys.stdout.write((",\n" if number else "\n") + json.dumps(each))
        print("]}")
    elif form == "csv":
        rows = (
            [
                *map(each.get, _RECORD_COLUMNS),
                " ".join(one["rule"] for one in each["findings"]),
                each["owner"],
            ]
            for each in objects
        )
        write_csv((*_RECORD_COLUMNS, "rules", "owner"), rows)
    else:
        page = Page(sys.stdout)
        cures_shown: set[object] = set()
        records = [record for _, record in found]
        for record in records:
            print_record(page, record, cures_shown=cures_shown)
        if not records:
            page.line(_NOTHING)


def _ranking_as_html(
    ranking: Sequence[WorkloadSummary], periods: Sequence[Period], limit: int | None
) -> str:
    from lameduck.output.html import render_template

    shown = ranking[: limit or _ROWS_IN_HTML]
    return render_template(
        "history.html",
        ranking=ranking,
        shown=shown,
        periods=periods,
        tallest=max((each.clean + each.unknown + each.faulty for each in periods), default=1),
        clusters=_cluster_labels(ranking),
        rules=[rule for rule in RULES.values() if any(each.top_rule == rule.id for each in shown)],
        advice=_advice,
        when=lambda moment: f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC",
    )


def _cluster_labels(ranking: Sequence[WorkloadSummary]) -> dict[tuple[str, str], str]:
    """Map the (name, URL) of each cluster in `ranking` to a label that tells it from the rest.

    The result is empty if there is only one cluster.
    """
    clusters = {(each.cluster, each.server) for each in ranking}
    names = [name for name, _ in clusters]
    labels = {
        key: key[0] if names.count(key[0]) == 1 else f"{key[0]} at {key[1]}" for key in clusters
    }
    return labels if len(labels) > 1 else {}


def _advice(workload: WorkloadSummary) -> str:
    # No grace period is long enough for a program that never gets its signal, or the like.
    if (rule := workload.top_rule) in causes_of(None, Relation.EXPLAINS) - CURED_BY_MORE_GRACE:
        return RULES[rule].cure
    if workload.recommended_grace_seconds:
        least = "at least " if workload.killed else ""
        return f"raise the grace period to {least}{workload.recommended_grace_seconds}s"
    if workload.killed_only_in_shutdowns:
        return (
            "it was killed only while its node shut down, so drain nodes first, or make its stop "
            "fit in both its grace period and the kubelet's shutdownGracePeriod"
        )
    if workload.killed:
        return "it was killed, so measure the time it needs with `lameduck rehearse`"
    return ""


def _print_ranking(page: Page, ranking: Sequence[WorkloadSummary], limit: int) -> None:
    if not ranking:
        page.line(_NOTHING)
        return
    clusters = _cluster_labels(ranking)
    shown = ranking[:limit]
    heading, *rows = aligned([_HEADINGS, *map(_figures, shown)], min_width=7)
    page.line((f"{heading}  WORKLOAD", "bold"))
    for each, row in zip(shown, rows, strict=True):
        where = f" ({clusters[each.cluster, each.server]})" if clusters else ""
        name = f"  {each.namespace}/{each.workload}{where}"
        owner = f"  owned by {each.owner}" if each.owner else ""
        page.line((row, "red" if each.faulty else ""), name, (owner, "dim"))
        note = ": ".join(filter(None, (each.top_rule, _advice(each))))
        page.wrapped(note, lead=" " * 6, style="dim")
    stops = count(sum(each.stops for each in ranking), "termination")
    faulty = sum(each.faulty for each in ranking)
    more = " `--limit` shows more." if len(ranking) > limit else ""
    page.line()
    page.wrapped(
        f"{stops} of {count(len(ranking), 'workload')}, {faulty:,} faulty.{more}", style="bold"
    )


def _figures(workload: WorkloadSummary) -> list[str]:
    counts = [f"{each:,}" for each in (workload.stops, workload.faulty, workload.unknown)]
    times = (workload.median_seconds, workload.worst_seconds, workload.grace_seconds)
    return counts + ["-" if each is None else seconds(each) for each in times]
