import pytest

from tests.support.manifests import deployment, faults, findings, fixed, mounting, service

SWALLOWED, IGNORED, WRONG = "signal-swallowed", "signal-ignored", "wrong-stop-signal"


def sh(script, shell="sh"):
    return [shell, "-c", script]


@pytest.mark.parametrize(
    ("image", "command", "expected"),
    [
        ("python:3.12", sh("serve"), f"error {SWALLOWED}"),
        ("shop/web", sh("serve"), f"warning {SWALLOWED}"),
        ("python:3.12-alpine", sh("migrate && serve"), None),
        ("python:3.12-alpine", sh("serve\n"), f"error {SWALLOWED}"),
        ("shop/web", sh("migrate; serve", "bash"), None),
        ("shop/web", sh("serve 2>&1", "bash"), f"error {SWALLOWED}"),
        (
            "shop/web",
            ["/bin/bash", "-euo", "pipefail", "-c", "exec serve | tee log"],
            f"error {SWALLOWED}",
        ),
        ("shop/web", sh("serve; touch /tmp/done"), f"error {SWALLOWED}"),
        ("shop/web", sh("serve || sleep 1d"), f"error {SWALLOWED}"),
        ("shop/web", sh("serve & tail -f log"), f"error {SWALLOWED}"),
        ("shop/web", sh("a & serve & wait"), f"error {SWALLOWED}"),
        ("shop/web", sh("trap 'echo bye' TERM; serve"), f"error {SWALLOWED}"),
        ("shop/web", sh("trap 'exit 0' TERM; serve & wait"), f"error {SWALLOWED}"),
        ("shop/web", sh("trap 'kill $p' TERM; serve & p=$!; wait $p"), "error children-killed"),
        ("shop/web", sh("trap 'kill $p; wait $p' TERM; serve & p=$!; wait $p"), None),
        ("shop/web", sh("bye() { servectl stop; }; trap bye 15; serve & wait"), None),
        ("shop/web", sh("cd /app && exec serve > log"), None),
        ("shop/web", sh("if [ -e /a ]; then exec a; else exec b; fi"), None),
        ("shop/web", sh("celery worker & exec celery beat"), "warning children-killed"),
        ("shop/web", sh("reloader & exec serve"), None),
        ("shop/web", sh("trap exit TERM; while :; do a queue:work; done"), f"warning {SWALLOWED}"),
        ("shop/web", sh("trap exit TERM; while :; do a & wait; done"), f"error {SWALLOWED}"),
        ("shop/web", sh("trap exit TERM; while :; do backup; sleep 9 & wait; done"), None),
        ("shop/web", sh("main() { exec serve; }; main"), None),
        ("shop/web", [*sh('setup; exec "$@"'), "sh", "serve"], None),
        ("shop/web", sh(". /opt/start.sh"), None),
        ("shop/web", ["sh", "/not/in/the/manifests.sh"], None),
        ("debian", ["tini", "--", *sh("serve")], f"error {SWALLOWED}"),
        ("shop/web", ["dumb-init", "--rewrite", "15:0", "serve"], f"error {SWALLOWED}"),
        ("openresty/openresty:1.17.8.2-alpine", ["openresty", "-g", "daemon off;"], None),
        ("shop/web", ["yarn", "start"], f"warning {SWALLOWED}"),
        ("shop/web", sh("exec npm run serve"), f"warning {SWALLOWED}"),
        ("shop/web", ["su", "app", "-c", "exec serve"], f"warning {SWALLOWED}"),
        ("shop/web", sh("setup; exec runuser -u app -- serve"), f"warning {SWALLOWED}"),
        ("debian", ["bash", "-c", "time serve"], f"warning {SWALLOWED}"),
        ("shop/web", sh("su app -c migrate; exec gosu app serve"), None),
        ("shop/web", ["java", "-Dserver.shutdown=immediate", "App"], "warning wrong-stop-signal"),
        ("shop/web", ["java", "-Dserver.shutdown=graceful", "App"], None),
        ("shop/web", ["node", "main.js"], None),
        ("shop/web", sh("tail -f /dev/null\n"), f"error {IGNORED}"),
        ("shop/web", ["tail", "-f", "/dev/null"], f"error {IGNORED}"),
        ("shop/web", ["python", "-m", "http.server"], f"error {IGNORED}"),
        ("shop/web", ["env", "A=1", "flask", "run"], f"error {IGNORED}"),
        ("shop/web", sh("while true; do work; sleep 5; done"), f"warning {IGNORED}"),
        ("shop/web", sh("trap 'exit 0' TERM; sleep infinity"), f"error {IGNORED}"),
        ("shop/web", sh("trap 'exit 0' TERM; while :; do sleep 1; done"), None),
        ("shop/web", ["tini", "--", "sleep", "infinity"], None),
        ("nginx:1.19.4", None, f"error {WRONG}"),
        ("docker.io/library/nginx:1.19.5", None, None),
        ("public.ecr.aws/docker/library/nginx:1.18", None, None),
        ("nginx", None, None),
        ("shop/nginx:1.4", None, None),
        ("ubuntu", ["nginx", "-g", "daemon off;"], f"error {WRONG}"),
        ("shop/web", ["apache2-foreground"], f"warning {WRONG}"),
        ("shop/web", ["dumb-init", "--rewrite", "15:3", "--", "php-fpm8.2"], None),
        ("php:8.3-fpm-alpine", ["php-fpm"], None),
        ("nginx", ["gunicorn", "app:app"], f"error {WRONG}"),
        ("shop/web", ["uwsgi", "--http", ":80"], f"warning {WRONG}"),
        (
            "shop/web",
            ["uwsgi", "--hook-master-start", "unix_signal:15 gracefully_kill_them_all"],
            None,
        ),
    ],
    ids=str,
)
def test_a_command(image, command, expected):
    fields = {"command": command} if command else {}
    assert faults(deployment(image=image, **fields)) == {expected} - {None}


def test_a_mounted_start_script_stays_in_every_shell():
    def with_script(last_line):
        return mounting(
            {"start": f"#!/usr/bin/env bash\n{last_line}\n"}, command=["/etc/web/start"]
        )

    assert faults(with_script("serve")) == {f"error {SWALLOWED}"}
    assert faults(with_script("exec serve")) == set()


def test_the_exec_fix_mends_every_shell_on_the_way_to_the_app(tmp_path):
    files = {"work.sh": "echo starting\ncelery worker\n"}
    objects = mounting(files, image="debian:12", command=sh("sh /etc/web/work.sh"))
    after, _ = fixed(tmp_path / "web.yaml", objects, unsafe=True)
    assert b"exec sh /etc/web/work.sh" in after
    assert b"exec celery worker" in after
    assert faults(after.decode()) == set()


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("sh /srv/work.sh", "if it starts the app, it must use `exec` too."),
        ("command gunicorn shop", "Replace `command` with `exec`"),
        ("npm start", "without npm"),
        ("trap 'kill $p' TERM; gunicorn shop", "drop the trap"),
    ],
)
def test_exec_is_not_written_where_it_would_hide_or_make_a_fault(script, advice, tmp_path):
    objects = deployment(image="debian:12", command=sh(script))
    after, _ = fixed(tmp_path / "web.yaml", objects, unsafe=True)
    (finding,) = [each for each in findings(after.decode()) if each.rule == SWALLOWED]
    assert b"exec" not in after
    assert advice in finding.cure


def test_a_shell_that_the_image_lacks_is_not_mended_with_exec():
    pod = deployment(image="gcr.io/distroless/static", command=sh("migrate; serve"))
    (finding,) = [each for each in findings(pod) if each.rule == SWALLOWED]
    assert "the image has no shell" in finding.message
    assert "exec" not in finding.cure


@pytest.mark.parametrize(
    ("command", "env", "is_cut"),
    [
        ("dumb-init -- celery worker -c 2", {}, True),
        ("dumb-init airflow celery worker", {}, True),
        ("tini -g -- celery worker", {}, True),
        ("tini -- celery worker", {"TINI_KILL_PROCESS_GROUP": "1"}, True),
        ("tini -- celery worker", {}, False),
        ("dumb-init -c celery worker", {}, False),
        ("dumb-init celery worker", {"DUMB_INIT_SETSID": "0"}, False),
        ("dumb-init celery worker --pool=gevent", {}, False),
        ("dumb-init celery beat", {}, False),
        ("dumb-init gunicorn shop", {}, False),
    ],
    ids=str,
)
def test_an_init_that_signals_its_whole_group(command, env, is_cut):
    found = faults(deployment(command=command.split(), env=env))
    assert ("warning children-killed" in found) is is_cut


def test_dumb_init_is_told_to_signal_only_its_child(tmp_path):
    pod = deployment(command=["dumb-init", "--"], args=["celery", "worker"])
    after, _ = fixed(tmp_path / "web.yaml", pod, unsafe=True)
    assert b"--single-child" in after
    assert faults(after.decode()) == set()


def test_a_hook_may_end_a_loop_through_a_file():
    loop = sh("while true; do [ -e /run/stop ] && exit; sleep 1; done")
    assert faults(deployment(command=loop, hook=["touch", "/run/stop"])) == set()
    assert faults(deployment(command=loop, hook=["touch", "/run/other"])) == {f"warning {IGNORED}"}


def test_arguments_alone_are_less_certain_than_a_command():
    assert faults(deployment(args=sh("a | b"))) == {f"warning {SWALLOWED}"}


def test_a_job_that_ends_by_itself_gets_only_a_note():
    (finding,) = findings(deployment(kind="Job", command=sh("dump | upload")))
    assert (finding.rule, finding.severity) == (SWALLOWED, "note")


def test_a_process_that_is_not_pid_1_dies_of_the_signal():
    assert not faults(deployment(command=["sleep", "1d"], pod={"shareProcessNamespace": True}))


def test_an_assumed_signal_is_said_to_be_one():
    (finding,) = findings(deployment(command=["haproxy"], spec={}))
    assert "Assumed" in finding.evidence[0]
    (finding,) = findings(
        deployment(command=["haproxy"], spec={}, lifecycle={"stopSignal": "SIGUSR1"})
    )
    assert (finding.severity, "ContainerStopSignals" in finding.evidence[0]) == ("warning", True)


def test_php_fpm_drains_only_with_a_timeout():
    (finding,) = findings(deployment(image="php:8.3-fpm", spec={}))
    assert (finding.rule, finding.severity) == (WRONG, "note")
    assert not findings(
        mounting({"f.conf": finding.cure.split("    ")[1]}, image="php:8.3-fpm", spec={})
    )


def test_a_signal_that_an_init_rewrites_is_not_blamed_on_the_image():
    command = ["dumb-init", "--rewrite", "15:3", "gunicorn", "app:app"]
    every = findings(deployment(image="debian:12", command=command))
    (found,) = [each for each in every if each.rule == WRONG]
    assert found.message.startswith("The container's SIGTERM is rewritten to SIGQUIT.")
    assert "STOPSIGNAL" not in found.cure


@pytest.mark.parametrize(
    ("script", "caveat"),
    [
        ("migrate; gunicorn app:app", None),
        ("gunicorn app:app; echo bye", "would then never run"),
        ("gunicorn app:app || echo failed", "would then never run"),
        ("trap 'rm /tmp/lock' EXIT; gunicorn app:app", "would then never run"),
        ("trap 'echo hi' TERM; gunicorn app:app; echo bye", "would then never run"),
        ("gunicorn app:app & wait", "with no `&`"),
    ],
)
def test_the_advice_to_add_exec_says_what_that_would_skip(script, caveat):
    found = findings(deployment(image="python:3.12", command=sh(script)))
    (cure,) = (each.cure for each in found if each.rule == SWALLOWED)
    assert [each for each in ("would then never run", "with no `&`") if each in cure] == (
        [caveat] if caveat else []
    )


@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        ("nginx -s quit & sleep 20", {"warning port-closed-while-routed"}),
        ("(sleep 5; kill -QUIT 1) >/dev/null 2>&1 & sleep 20", set()),
        ("/drain.sh & sleep 20", set()),
        ("touch /tmp/drain & sleep 20", set()),
        ("echo bye & sleep 20", {f"error {WRONG}"}),
        ("(sleep 25; nginx -s quit) >/dev/null 2>&1 & sleep 20", {f"error {WRONG}"}),
    ],
)
def test_a_hook_s_background_job_counts_if_it_acts_before_the_hook_ends(hook, expected):
    nginx = deployment(image="debian", command=["nginx", "-g", "daemon off;"], hook=hook)
    assert faults([nginx, service()]) == expected
