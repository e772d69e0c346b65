"""What `watch`, `why` and `drain` print. Their results are built from their public JSON fields."""

import re
from collections import Counter
from types import SimpleNamespace

import msgspec
import pytest

from lameduck.drain.options import DrainOptions, DryRun
from lameduck.drain.outcome import DrainOutcome
from lameduck.drain.plan.result import DrainPlan
from lameduck.model.messages import Notice
from lameduck.output.drain.outcome import render_outcome
from lameduck.output.drain.plan import render_plan
from lameduck.output.records.record import summary_of
from lameduck.output.records.watch import WatchPrinter
from lameduck.output.why import render_answer
from lameduck.record.termination import Cause
from lameduck.record.watch import Summary
from lameduck.why.explain import WhyReport

in_both_formats = pytest.mark.parametrize("as_json", [False, True], ids=["text", "json"])

PDB_CURE = "Let one pod go:\n\n    kubectl scale deploy/web --replicas=3 -n shop"
FINDING = {
    "rule": "signal-swallowed",
    "severity": "error",
    "message": "sh stays above gunicorn and does not pass SIGTERM on.",
    "cure": "Put `exec` before the last command:\n\n    exec gunicorn shop:app",
    "object": {"kind": "Deployment", "namespace": "shop", "name": "web"},
    "evidence": ["The command is `sh -c 'migrate && gunicorn shop:app'`."],
}


def pod(name, **fields):
    workload = f"Deployment/{name.partition('-')[0]}"
    return {"namespace": "shop", "pod": name, "uid": name, "workload": workload, **fields}


def evicted(record):
    fields = {"namespace": record.namespace, "record": msgspec.to_builtins(record)}
    return pod(record.pod, fate="evicted", **fields)


@in_both_formats
def test_watch(records, as_json, shown, snapshot):
    seen = [records[name] for name in ("clean", "shell-stays-pid1", "force-deleted", "near-miss")]
    printer = WatchPrinter(SimpleNamespace(cluster="lab"), as_json=as_json)
    for event in (Notice("Watching namespace default of lab."), *seen):
        printer.print_event(event)
    printer.print_summary(
        Summary(
            verdicts=Counter(each.verdict for each in seen),
            faulty_workloads=Counter(["default/Pod/shell-stays-pid1"]),
            doubts=["1 pod was still stopping when the watch ended."],
            command_status=1,
        )
    )
    assert shown() == snapshot


def test_every_cause_and_ending_has_its_sentence(records, snapshot):
    report = msgspec.structs.replace(records["clean"], workload="CronJob/report")
    caused = [msgspec.structs.replace(report, cause=each) for each in Cause]
    ended = [records[name] for name in ("hook-overrun-slow-app", "native-sidecar-starved")]
    assert "\n".join(map(summary_of, [*caused, *ended])) == snapshot


def test_watch_that_saw_nothing(shown, snapshot):
    WatchPrinter(SimpleNamespace(cluster="lab"), as_json=False).print_summary(Summary())
    assert shown() == snapshot


@in_both_formats
def test_why(records, as_json, shown, snapshot):
    def about(name):
        return {"object": {"kind": "Pod", "namespace": "shop", "name": name}}

    unreachable = {
        "state": "node-unreachable",
        "stuck": True,
        "message": "Its node n2 has not answered for 12m, so nothing confirms that it has stopped.",
        "evidence": ["Ready is Unknown."],
        "next": [{"purpose": "If the machine is gone:", "command": "kubectl delete node n2"}],
        "force_delete_risk": "If the node is only cut off, the pod keeps running beside its copy.",
    }
    stopping = {"state": "stopping", "message": "SIGKILL is due in 20s.", "findings": [FINDING]}
    ended = {
        "state": "ended",
        "message": "It has ended.",
        "record": msgspec.to_builtins(records["exit-1"]),
    }
    explanations = [
        about("db-0") | unreachable,
        about("db-1") | unreachable,
        about("web-1") | stopping,
        about("exit-1") | ended,
    ]
    report = msgspec.convert({"explanations": explanations, "unread": ["events"]}, WhyReport)
    render_answer(report, as_json=as_json)
    assert shown() == snapshot


def test_why_gives_the_evidence_of_each_object_in_a_group(shown):
    def overdue(name):
        about = {"kind": "Pod", "namespace": "shop", "name": name}
        evidence = ["Both share this.", f"Only {name} has this."]
        return {"object": about, "state": "overdue", "message": "Late.", "evidence": evidence}

    report = {"explanations": [overdue("a"), overdue("b")], "unread": []}
    render_answer(msgspec.convert(report, WhyReport), as_json=False)
    assert [line.strip() for line in shown().splitlines() if "seen:" in line] == [
        "seen: Both share this.",
        "seen: Pod/a in shop: Only a has this.",
        "seen: Pod/b in shop: Only b has this.",
    ]


def test_why_gives_one_line_to_each_pod_that_is_on_schedule(shown, snapshot):
    refs = [{"kind": "Pod", "namespace": "shop", "name": name} for name in ("job", "web", "api")]
    explanations = [
        {"object": refs[0], "state": "held", "message": "It is held."},
        {"object": refs[1], "state": "stopping", "message": "Long.", "sigkill_in_seconds": 24},
        {"object": refs[2], "state": "cleaning-up", "message": "Long too."},
    ]
    report = {"explanations": explanations, "unread": [], "on_schedule": refs[1:]}
    render_answer(msgspec.convert(report, WhyReport), as_json=False)
    assert shown() == snapshot


def test_why_with_nothing_stuck(shown, snapshot):
    render_answer(WhyReport([], []), as_json=False)
    assert shown() == snapshot


@in_both_formats
def test_drain_plan(as_json, shown, snapshot):
    node = {
        "node": "n1",
        "order": [pod("web-1", wave=1, note=""), pod("web-2", wave=2, note="after web-1")],
        "skipped": [pod("logs-x", fate="skipped", reason="It belongs to a DaemonSet.")],
        "obstacles": [],
        "findings": [FINDING],
        "estimate": {"likely_seconds": 14, "slowest_seconds": 150},
    }
    obstacles = [
        {
            "pods": ["shop/web-3"],
            "message": "Its budget allows no eviction.",
            "cure": PDB_CURE,
            "rule": "budget-blocks-eviction",
        },
        {
            "pods": ["shop/cart-1"],
            "message": "It is the only replica.",
            "cure": "",
            "blocks": False,
        },
    ]
    blocked = {
        "node": "n2",
        "order": [pod("cart-1", wave=1, note="")],
        "skipped": [],
        "obstacles": obstacles,
        "findings": [],
        "estimate": None,
    }
    plan = {
        "nodes": [node, blocked],
        "unread": ["There was no right to list PersistentVolumes."],
        "has_room": True,
        "not_modelled": ["scheduler plugins", "device claims"],
        "down": [{"namespace": "shop", "workload": "Deployment/cart", "seconds": 8}],
    }
    render_plan(msgspec.convert(plan, DrainPlan), as_json=as_json)
    assert shown() == snapshot


def test_each_estimate_says_that_it_leaves_out_the_wait_for_busy_pods(capsys):
    def estimate(busy):
        return {"estimate": {"likely_seconds": 11, "slowest_seconds": 122, "busy_pods": busy}}

    empty = {"order": [], "skipped": [], "obstacles": [], "findings": []}
    nodes = [{"node": f"n{busy}", **empty, **estimate(busy)} for busy in range(3)]
    plan = msgspec.convert({"nodes": nodes, "unread": [], **estimate(3)}, DrainPlan)
    render_plan(plan, as_json=False)
    text = " ".join(capsys.readouterr().out.split())
    caveats = re.findall(r"grace period\. That leaves out the wait for (\d) busy or held", text)
    assert caveats == ["1", "2", "3"]


@in_both_formats
def test_drain_outcome(records, as_json, shown, snapshot):
    drained = {
        "node": "n1",
        "drained": True,
        "seconds": 12.34,
        "pods": [
            evicted(records["evicted"]),
            evicted(records["slow-drain"]),
            pod(
                "cart-1",
                fate="deleted",
                broken_budgets=["cart"],
                broken_hold=True,
                caused_downtime=True,
            ),
            pod("logs-x", fate="skipped", reason="It belongs to a DaemonSet."),
        ],
        "attached_volumes": ["pv-7"],
    }
    waiting = {"reason": "Its budget allows no eviction.", "cure": PDB_CURE}
    failed = {
        "node": "n2",
        "failure": "its time ran out",
        "is_cordoned": True,
        "pods": [pod("web-1", **waiting), pod("web-2", **waiting)],
    }
    outcome = {"nodes": [drained, failed], "unrestored": ["Deployment/web still has 3 replicas."]}
    render_outcome(msgspec.convert(outcome, DrainOutcome), DrainOptions(), as_json=as_json)
    assert shown() == snapshot


def test_drain_dry_run(shown, snapshot):
    outcome = {"nodes": [{"node": "n1", "drained": True, "pods": [pod("web-1", fate="would-go")]}]}
    options = DrainOptions(dry_run=DryRun.CLIENT, pod_selector="app=web")
    render_outcome(msgspec.convert(outcome, DrainOutcome), options, as_json=False)
    assert shown() == snapshot
