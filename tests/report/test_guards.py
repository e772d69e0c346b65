"""What the busy-pods and node-shutdown guards do to a workload's status and next step."""

import pytest

from lameduck.record.store import tells_more
from lameduck.record.termination import JOB_MAY_BE_CUT, WAS_THE_ONLY_POD, Cause
from tests.support.fleet import shutdown, spec, stop

ON = "--guard=node-shutdown"
WEB = spec("gunicorn app:app", sleep=5)
LONGER = spec("gunicorn app:app", sleep=5, grace=90)
SKIPS, CONSENTS = (
    WEB | {"metadata": {"annotations": {"lameduck/node-shutdown": each}}}
    for each in ("skip", "delete")
)
OPT_IN = {"labels": {"lameduck/busy-guard": "enabled"}}
GUARDED = spec() | {"metadata": OPT_IN | {"annotations": {"lameduck/busy-port": "8080"}}}


def unjudged(reason, **fields):
    return stop("web", verdict_name="unknown", reasons=(f"{reason}, it is said.",), **fields)


@pytest.mark.parametrize(
    ("specs", "stops", "status"),
    [
        pytest.param([GUARDED], [], "unknown", id="never stopped"),
        pytest.param([GUARDED], [stop("web")], "sound", id="stopped between jobs"),
        pytest.param(
            [GUARDED], [unjudged(JOB_MAY_BE_CUT, days_ago=2), stop("web")], "unknown", id="job cut"
        ),
        pytest.param([spec(), GUARDED], [stop("web")], "unknown", id="clean before the guard"),
        pytest.param(
            [spec(), GUARDED],
            [stop("web", "killed-at-deadline", days_ago=2), stop("web", revision=1)],
            "sound",
            id="faulty before the guard",
        ),
        pytest.param([GUARDED], [stop("web", "killed-at-deadline")], "loses-work", id="faulty"),
    ],
)
def test_a_guarded_worker_has_jobs_at_stake(fleet, specs, stops, status):
    fleet.forbidden.add("validatingwebhookconfigurations")
    fleet.remove_all("namespaces")
    fleet.add({"kind": "Namespace", "metadata": {"name": "shop", **OPT_IN}})
    fleet.deploy("web", *specs)
    fleet.record(*stops)
    row = fleet.row()
    assert (row["status"], row["stake"]) == (status, "work"), row["evidence"]


@pytest.mark.parametrize(
    ("specs", "args", "on_for_days", "advice"),
    [
        ([WEB], [], 0.5, "Turn on the chart's guards.nodeShutdown"),
        ([WEB, LONGER], [], 0.5, "Turn on"),
        ([WEB], [f"{ON}=dry-run"], 0.5, "Turn on"),
        ([WEB], [ON, "--namespace=bank"], 0.5, "Turn on"),
        ([WEB], [ON], 0.5, None),
        ([WEB], [ON], 2, "The node-shutdown guard is on, but did not delete the pod."),
        ([SKIPS], [ON], 0.5, "Annotate the pod template with `lameduck/node-shutdown: delete`. "),
        ([SKIPS, CONSENTS], [ON], 2, None),
        ([SKIPS, CONSENTS], [], 2, "Turn on"),
    ],
)
def test_a_shutdown_s_fault_stands_until_the_guard_covers_the_workload(
    fleet, specs, args, on_for_days, advice
):
    fleet.deploy("web", *specs, routed=True)
    fleet.run_controller(*args, days_ago=on_for_days)
    fleet.record(shutdown())
    row = fleet.row("--no-controller")
    assert row["status"] == ("loses-work" if advice else "sound"), row["evidence"]
    if advice:
        assert row["next_step"]["summary"].startswith(advice)
        assert row["next_step"]["command"].startswith("lameduck watch")


@pytest.mark.parametrize(("pods", "status"), [(1, "unknown"), (2, "sound")])
def test_the_outage_of_a_lone_pod_is_a_doubt_until_there_are_more(fleet, pods, status):
    fleet.deploy("web", WEB, routed=True, pods=pods)
    fleet.record(unjudged(WAS_THE_ONLY_POD, hook="ok", days_ago=2), stop("web", hook="ok"))
    row = fleet.row()
    assert row["status"] == status, row["evidence"]
    assert pods > 1 or row["next_step"]["summary"].startswith("Run at least two replicas")


@pytest.mark.parametrize(
    ("pod", "rule", "cause", "command"),
    [
        (GUARDED, "killed-at-deadline", Cause.NODE_SHUTDOWN, "watch"),
        (spec(), "grace-cut-short", Cause.NODE_SHUTDOWN, "watch"),
        (spec(), "killed-at-deadline", Cause.NODE_SHUTDOWN, "rehearse"),
        (GUARDED, "killed-at-deadline", Cause.ROLLOUT, "rehearse"),
    ],
)
def test_a_kill_in_a_shutdown_is_named_and_rehearsed_only_if_that_can_repeat_it(
    fleet, pod, rule, cause, command
):
    fleet.forbidden.add("validatingwebhookconfigurations")
    fleet.remove_all("namespaces")
    fleet.add({"kind": "Namespace", "metadata": {"name": "shop", **OPT_IN}})
    fleet.deploy("web", pod)
    fleet.record(stop("web", rule, cause=cause))
    row = fleet.row()
    assert ("node's shutdown" in str(row["evidence"])) == (cause is Cause.NODE_SHUTDOWN)
    assert row["next_step"]["command"].startswith(f"lameduck {command}")
    assert row["next_step"]["summary"].startswith("Drain a node") == (command == "watch")


@pytest.mark.parametrize("reason", [JOB_MAY_BE_CUT, WAS_THE_ONLY_POD])
def test_another_replicas_clean_record_does_not_hide_a_likely_loss(reason):
    loss, clean = unjudged(reason), stop("web")
    assert (tells_more(loss, clean), tells_more(clean, loss)) == (True, False)
