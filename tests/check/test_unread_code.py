"""What `check` makes of traps, hooks and variables that it can read only in part."""

import pytest

from tests.support.cli import in_process
from tests.support.manifests import (
    deployment,
    faults,
    findings,
    mounting,
    obj,
    report,
    service,
    write,
)

CLOSES, WRONG = "warning port-closed-while-routed", "warning wrong-stop-signal"
GUNICORN, SECRET = ["gunicorn", "app:app"], {"secretRef": {"name": "private"}}


def trapping(trap, app="gunicorn app:app"):
    script = f"stop() {{ {trap}; }}; trap stop TERM; {app} & pid=$!; wait $pid; wait $pid"
    return [deployment(command=["sh", "-c", script], grace=60), service()]


@pytest.mark.parametrize(
    ("objects", "expected", "is_unknown"),
    [
        (trapping('echo bye; kill -TERM "$pid"'), {CLOSES}, False),
        (trapping("kill -QUIT $pid", "nginx"), {CLOSES}, False),
        (trapping("kill $pid", "nginx"), {CLOSES, WRONG}, False),
        (trapping("kill -s $SIGNAL $pid", "nginx"), set(), True),
        (trapping("kill -USR1 $pid; sleep 9; kill $pid"), set(), True),
        (trapping("sleep 5; kill $pid"), set(), True),
        (trapping("deregister"), set(), True),
        ([deployment(command=GUNICORN, grace=60, hook=["/notify"]), service()], set(), True),
        (deployment(command=["nginx"], hook="echo bye; sleep 5"), {WRONG}, False),
        (deployment(command=["nginx"], hook="nginx -s quit; sleep 5"), set(), False),
        (deployment(command=["uwsgi"], hook="echo q > $FIFO; sleep 5"), set(), True),
        (
            mounting({"puma.rb": "Signal.trap('TERM') { }"}, command=["puma"], grace=60),
            set(),
            True,
        ),
    ],
)
def test_a_trap_or_hook_is_either_judged_or_listed_as_not_known(objects, expected, is_unknown):
    assert (faults(objects), bool(report(objects).coverage.unknown_code)) == (expected, is_unknown)


def test_the_cure_for_a_trap_that_sends_the_wrong_signal_is_in_the_trap():
    cures = {each.rule: each.cure for each in findings(trapping("kill $pid", "nginx"))}
    assert "In the trap, send it `kill -QUIT`" in cures["wrong-stop-signal"]


def test_the_summary_and_the_json_name_what_is_not_known(tmp_path):
    write(tmp_path, {"web.yaml": trapping("deregister")})
    run = in_process("check", ".", "--format=json", cwd=tmp_path)
    assert [(e["object"]["name"], e["container"]) for e in run.json["unknown_code"]] == [
        ("web", "web")
    ]
    assert "signal handler does in Deployment/web" in " ".join(run.stderr.split())


@pytest.mark.parametrize(
    ("main", "rule"),
    [
        ({"hook": "sh /etc/web/stop.sh"}, "hook-exceeds-grace"),
        ({"command": ["sh", "-c", "${APP:-gunicorn app:app}; echo bye"]}, "signal-swallowed"),
        (
            {"command": ["sh", "-c", "exec kube-apiserver --shutdown-delay-duration ${T:-90s}"]},
            "drain-exceeds-grace",
        ),
    ],
)
def test_no_error_rests_on_a_default_that_an_unread_source_may_override(main, rule):
    files = {"stop.sh": "sleep ${WAIT:-90}"}
    assert faults(mounting(files, **main)) == {f"error {rule}"}
    assert faults(mounting(files, envFrom=[SECRET], **main)) == {f"warning {rule}"}


def test_an_error_stays_if_the_default_has_no_bearing_on_it():
    command = ["sh", "-c", "gunicorn -b :${PORT:-80} app:app; echo bye"]
    assert faults(deployment(command=command, grace=60, envFrom=[SECRET])) == {
        "error signal-swallowed"
    }


def test_a_later_source_overrides_a_config_map():
    def found(sources, env=()):
        web = deployment(hook="sleep $WAIT", envFrom=sources)
        web["spec"]["template"]["spec"]["containers"][0]["env"] = list(env)
        return faults([obj("ConfigMap", data={"WAIT": "90"}), web])

    own = {"configMapRef": {"name": "web"}}
    assert found([SECRET, own]) == found([own, SECRET | {"prefix": "DB_"}])
    assert found([SECRET, own]) == {"error hook-exceeds-grace"}
    assert found([own, SECRET]) == {"warning hook-exceeds-grace"}
    from_secret = {"name": "WAIT", "valueFrom": {"secretKeyRef": {"name": "private", "key": "w"}}}
    assert found([own], [from_secret]) == set()
