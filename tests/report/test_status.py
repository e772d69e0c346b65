"""Which status the evidence gives a workload, and which evidence no longer counts."""

import pytest

from lameduck.record.store import ClusterName
from tests.support.fleet import CLUSTER, spec, stop

KILLED, CLOSED = "killed-at-deadline", "port-closed-while-routed"
GUNICORN = "gunicorn app:app"
V1, V2, V3 = (spec(image=f"app:{number}") for number in (1, 2, 3))
KNOWN = [spec(GUNICORN, image=f"app:{number}") for number in (1, 2)]
CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
DATABASE = spec("mongod") | CLAIM
WORKER = spec("celery -A shop worker --time-limit=20")


def web(*pairs, **fields):
    """Stops in this order, each given as its rule or None, and its pod's revision."""
    return [
        stop("web", rule, revision=revision, days_ago=3 - number / 100, **fields)
        for number, (rule, revision) in enumerate(pairs)
    ]


CASES = {
    "an unknown program": ([V1], False, [], "unknown"),
    "an unknown program with a delay": ([spec(sleep=5)], True, [], "unknown"),
    "a known program with a delay": ([spec(GUNICORN, sleep=5)], True, [], "sound"),
    "a known program with no delay": ([spec(GUNICORN)], True, [], "at-risk"),
    "a database that has never stopped": ([DATABASE], False, [], "unknown"),
    "a database that stopped in time": ([DATABASE], False, web((None, 0)), "sound"),
    "a worker that stopped in time": ([WORKER], False, web((None, 0)), "unknown"),
    "a clean record says nothing of routing": ([V1], True, web((None, 0)), "at-risk"),
    "an unknown program may have dropped a job": ([V1], False, web((None, 0)), "unknown"),
    "an unknown program may have dropped its requests": (
        [spec(sleep=5)],
        True,
        web((None, 0), hook="ok"),
        "unknown",
    ),
    "a known program that was clean after a change": (
        [spec(GUNICORN, sleep=5), spec(f"{GUNICORN} --workers=4", sleep=5)],
        True,
        web(("error-exit", 0), (None, 1), hook="ok"),
        "sound",
    ),
    "lameduck's own controller": ([spec("lameduck controller", sleep=5)], True, [], "sound"),
    "clean, in an earlier release": ([V1, V2], False, web((None, 0)), "unknown"),
    "died of its signal": ([V1], False, web(("exit-by-signal", 0)), "unknown"),
    "not judged": ([V1], False, web((None, 0), verdict_name="unknown"), "unknown"),
    "faulty": ([V1], False, web((KILLED, 0)), "loses-work"),
    "faulty now and then": ([V1], False, web((KILLED, 0), *[(None, 0)] * 9), "loses-work"),
    "faulty, and only restarted": ([V1, V1], False, web((KILLED, 0)), "loses-work"),
    "faulty, then given more time": ([V1, spec(grace=90)], False, web((KILLED, 0)), "unknown"),
    "faulty, then a new command": ([V1, spec("tini mystery")], False, web((KILLED, 0)), "unknown"),
    "faulty, then a new image": ([V1, V2], False, web((KILLED, 0)), "at-risk"),
    "faulty in two releases": ([V1, V2, V3], False, web((KILLED, 0), (KILLED, 1)), "loses-work"),
    "a new image that is clean": (KNOWN, False, web((KILLED, 0), (None, 1)), "sound"),
    "an unknown one that is clean": ([V1, V2], False, web((KILLED, 0), (None, 1)), "unknown"),
    "a rare fault, and one clean stop since": (
        [V1, V2],
        False,
        web(*[(None, 0)] * 9, (KILLED, 0), (None, 1)),
        "at-risk",
    ),
    "a change that left the cause": ([V1, spec(grace=90)], True, web((CLOSED, 0)), "loses-work"),
    "a change that removed the cause": (
        [spec(GUNICORN), spec(GUNICORN, sleep=5)],
        True,
        web((CLOSED, 0)),
        "sound",
    ),
    "a known program that failed in a way that no spec shows": (
        [spec(GUNICORN), spec(f"{GUNICORN} --workers=4")],
        False,
        web(("error-exit", 0)),
        "unknown",
    ),
    "a revision that is no longer kept": ([V1], False, web((KILLED, 2)), "at-risk"),
    "nearly out of time": ([V1], False, web(("near-miss", 0), stop_seconds=40), "at-risk"),
}


@pytest.mark.parametrize(("specs", "routed", "stops", "status"), CASES.values(), ids=CASES)
def test_status(fleet, specs, routed, stops, status):
    fleet.deploy("web", *specs, routed=routed)
    fleet.record(*stops)
    row = fleet.row()
    assert (row["status"], row["stops"]["total"]) == (status, len(stops)), row["evidence"]
    assert row["evidence"]
    assert (row["next_step"] is None) is (status == "sound")


def test_without_revisions_a_fault_stands_unless_its_record_shows_a_change(fleet):
    fleet.forbidden.add("replicasets")
    for name, grace in (("same", 45), ("longer", 90), ("clean", 45)):
        fleet.deploy(name, spec(grace=grace))
    fleet.record(stop("same", KILLED), stop("longer", KILLED), stop("clean"))
    report = fleet.report().json
    assert [(each["workload"], each["status"]) for each in report["workloads"]] == [
        ("Deployment/same", "loses-work"),
        ("Deployment/clean", "unknown"),
        ("Deployment/longer", "unknown"),
    ]
    assert "no right to list replicasets" in report["gaps"][0]


def test_a_routed_service_at_risk_comes_before_a_shipper_that_was_killed(fleet):
    fleet.deploy("a-shipper")
    fleet.deploy("b-unknown", spec(sleep=5), routed=True)
    fleet.deploy("c-inside", routed=True)
    fleet.deploy("d-outside", host="shop.example")
    fleet.deploy("e-seen", routed=True)
    fleet.record(*(stop("a-shipper", KILLED) for _ in range(9)), stop("e-seen", CLOSED))
    names = [each["workload"][len("Deployment/")] for each in fleet.report().json["workloads"]]
    assert names == [*"edcab"]


def test_only_this_clusters_stops_of_the_period_count(fleet):
    fleet.deploy("web")
    fleet.record(stop("web", KILLED), cluster=ClusterName(CLUSTER.name, "https://other.invalid"))
    fleet.record(stop("web", KILLED), cluster=ClusterName("other", CLUSTER.server))
    fleet.record(stop("web", KILLED, namespace="bank"), stop("web", KILLED, days_ago=15))
    fleet.record(stop("web", days_ago=0), stop("gone", KILLED))
    run = fleet.report()
    assert run.json["workloads"][0]["stops"] == {"total": 1, "faulty": 0, "unknown": 0}
    assert "2 other clusters were left out" in run.said
    assert "stops of 1 workload" in run.said
    assert fleet.row("--since=16d")["stops"]["faulty"] == 1


@pytest.mark.parametrize(
    ("options", "stops", "command"),
    [
        ({}, [], "lameduck rehearse deployment/web -n shop"),
        ({"pods": 1}, [], "lameduck rehearse deployment/web --trigger=rollout -n shop"),
        ({"pods": 0}, [], "lameduck watch -l app=web -n shop"),
        (
            {"host": "shop.example"},
            [],
            "lameduck rehearse deployment/web --url=http://shop.example/ -n shop",
        ),
        ({"host": "*.example"}, [], "lameduck rehearse deployment/web -n shop"),
        (
            {},
            web(("near-miss", 0), stop_seconds=40, hook="ok"),
            "kubectl patch deployment.apps web --type=merge -p "
            """'{"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 55}}}}' -n shop""",
        ),
    ],
)
def test_the_next_step(fleet, options, stops, command):
    fleet.deploy("web", spec(sleep=5), **options)
    fleet.record(*stops)
    assert fleet.row()["next_step"]["command"] == command


def test_a_patch_is_not_offered_for_a_fault_that_it_does_not_cure(fleet):
    fleet.deploy("web", routed=True)
    assert fleet.row()["next_step"]["kind"] == "patch"
    fleet.record(stop("web", "error-exit"))
    assert fleet.row()["next_step"]["summary"].startswith("Cure error-exit.")


def test_namesakes_get_their_own_patches_and_a_pdbs_fault_is_its_workloads(fleet):
    fleet.deploy("web", spec(GUNICORN), routed=True)
    fleet.deploy("web", spec(GUNICORN), routed=True, namespace="bank")
    fleet.deploy("api", spec(GUNICORN))
    blocking = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "api"}}}
    meta = {"name": "api", "namespace": "shop"}
    fleet.add({"kind": "PodDisruptionBudget", "metadata": meta, "spec": blocking})
    *webs, api = fleet.report("-A").json["workloads"]
    assert [each["next_step"]["command"].split()[-1] for each in webs] == ["bank", "shop"]
    assert (api["status"], api["stake"]) == ("at-risk", "drains")
    assert api["findings"][0]["rule"] == "budget-blocks-eviction"
    assert [fleet.report(f"--fail-on={e}").status for e in ("loses-work", "error")] == [0, 1]


def test_a_pdbs_patch_does_not_hide_the_one_for_the_fault_that_was_seen(fleet):
    fleet.deploy("web", routed=True, pods=1)
    blocking = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    meta = {"name": "web", "namespace": "shop"}
    fleet.add({"kind": "PodDisruptionBudget", "metadata": meta, "spec": blocking})
    assert fleet.row()["next_step"]["command"].startswith("kubectl patch poddisruptionbudget")
    fleet.record(stop("web", CLOSED))
    assert fleet.row()["next_step"]["command"].startswith("kubectl patch deployment.apps web")


def test_the_evidence_gives_the_cause_that_the_patch_cures(fleet):
    fleet.deploy("web")
    findings = (*stop("web", KILLED).findings, *stop("web", "signal-swallowed").findings)
    fleet.record(stop("web", KILLED, findings=findings))
    assert fleet.row()["evidence"][0].endswith("It had signal-swallowed. [signal-swallowed]")


def test_the_workloads_with_no_owner_can_be_picked(fleet):
    fleet.deploy("web", team="shop")
    fleet.deploy("stray")
    assert fleet.row("--owner=(no owner)")["workload"] == "Deployment/stray"


def test_a_rollout_that_borrows_a_deployments_template_has_one_row(fleet, monkeypatch):
    monkeypatch.setattr("tests.support.listings._GROUPS", ("apps/v1", "argoproj.io/v1alpha1"))
    fleet.deploy("web", routed=True, pods=0)
    borrowing = {"replicas": 2, "workloadRef": {"kind": "Deployment", "name": "web"}}
    fleet.add(
        {"kind": "Rollout", "metadata": {"name": "web", "namespace": "shop"}, "spec": borrowing}
    )
    row = fleet.row()
    assert (row["workload"], row["status"]) == ("Rollout/web", "at-risk")
    assert row["next_step"]["command"].startswith("kubectl patch deployment.apps web")


def test_a_teams_score_and_trend(fleet):
    fleet.deploy("cart", routed=True, team="shop")
    fleet.deploy("cron", spec(GUNICORN), team="shop")
    fleet.deploy("logs", spec(GUNICORN), team="infra")
    fleet.deploy("other")
    fleet.record(stop("cart", days_ago=9), stop("cart", CLOSED), *(stop("cart") for _ in range(3)))
    fleet.record(stop("logs", KILLED, days_ago=9, grace_seconds=5), stop("logs"))
    teams = [(each["owner"], each["score"], each["trend"]) for each in fleet.report().json["teams"]]
    assert teams == [
        ("shop", (3 * 0 + 100) // 4, {"direction": "worse", "earlier": 0, "later": 25}),
        (None, 50, None),
        ("infra", 100, {"direction": "better", "earlier": 100, "later": 0}),
    ]
    by_app = fleet.report("--owner-label=app", "--owner=logs").json["teams"]
    assert [each["owner"] for each in by_app] == ["logs"]


def test_bad_input_is_refused(fleet, tmp_path):
    fleet.report().assert_refused("there is no workload in namespace shop", "-A")
    fleet.deploy("web")
    fleet.report("-l", "app=wbe").assert_refused("matches -l app=wbe")
    fleet.report("--since=2999-01-01").assert_refused("--since must be in the past")
    fleet.report("--db=typo.db").assert_refused("there is no history at typo.db")
    fleet.report("--prometheus-query=up").assert_refused("--prometheus-query is for --prometheus")
    (tmp_path / "notes.db").write_text("This is not a database, and is long enough to show it." * 9)
    fleet.report("--db=notes.db").assert_refused("notes.db is not a database")


def test_a_cron_job_and_a_job_have_their_jobs_at_stake(fleet):
    pod = spec() | {"restartPolicy": "Never"}
    nightly = {"jobTemplate": {"spec": {"template": {"spec": pod}}}}
    owners = {"ownerReferences": [{"kind": "Job", "name": "once", "controller": True}]}
    fleet.add(
        {"kind": "CronJob", "metadata": {"name": "report", "namespace": "shop"}, "spec": nightly},
        {"kind": "Pod", "metadata": {"name": "once-x", "namespace": "shop", **owners}, "spec": pod},
        {"kind": "Pod", "metadata": {"name": "bare", "namespace": "shop"}, "spec": pod},
    )
    stakes = {each["workload"]: each["stake"] for each in fleet.report().json["workloads"]}
    assert stakes == {"CronJob/report": "work", "Job/once": "work", "Pod/bare": "time"}
