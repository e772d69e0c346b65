"""Follow start scripts such as images really have, and compare the reading with real shells."""

import contextlib
import os
import signal
import subprocess
import time

import psutil
import pytest

from lameduck.model.shell.dialects import Dialect
from lameduck.model.shell.invocation import ScriptPosition, with_exec
from lameduck.model.shell.launch import Launch, Launcher
from tests.support.cli import wait_until
from tests.support.needs import need_programs

DATABASE = """#!/usr/bin/env bash
set -Eeo pipefail
file_env() {
  local var="$1"
  export "$var"="$(< "${!var}")"
}
start_for_setup() { shopctl -w start; }
_is_sourced() { [ "${#FUNCNAME[@]}" -ge 2 ] && [ "${FUNCNAME[1]}" = source ]; }
_main() {
  if [ "${1:0:1}" = '-' ]; then
    set -- gunicorn "$@"
  fi
  if [ "$1" = gunicorn ]; then
    file_env PASSWORD
    if [ "$(id -u)" = 0 ]; then
      exec gosu shop "$BASH_SOURCE" "$@"
    fi
    start_for_setup
    for f in /init.d/*; do
      case "$f" in
        *.sh) "$f" ;;
        *) echo "ignoring $f" ;;
      esac
    done
  fi
  exec "$@"
}
if ! _is_sourced; then
  _main "$@"
fi
"""
ROLES = """#!/bin/sh
migrate
case "$1" in
  web) exec gunicorn shop ;;
  worker) celery worker ;;
  *) echo "unknown role"; exit 1 ;;
esac
"""


def follow(files, *argv, sh=Dialect.DASH, **variables):
    if isinstance(files, str):
        files = {"/start": files if files.startswith("#!") else f"#!/bin/sh\n{files}\n"}
    return Launcher(sh, variables, files.get).follow(Launch(argv or ("/start",), "SIGTERM"))


def outcome(launch):
    """The program, then the obstacle if any, with a question mark if it is not certain."""
    blocker = launch.blocker
    obstacle = f"{blocker.obstacle.name}{'' if blocker.certain else '?'}" if blocker else ""
    return f"{launch.name} {obstacle}".strip()


@pytest.mark.parametrize("arguments", [("gunicorn", "shop"), ("--workers=2", "shop")])
def test_an_official_entrypoint_is_followed_through_its_functions_and_gosu(arguments):
    assert outcome(follow(DATABASE, "/start", *arguments)) == "gunicorn"
    without_exec = DATABASE.replace('  exec "$@"', '  "$@"')
    launch = follow(without_exec, "/start", *arguments)
    assert outcome(launch) == "gunicorn SHELL"
    assert [each.line for each in launch.blocker.lacking_exec] == [26]


@pytest.mark.parametrize(("role", "expected"), [("web", "gunicorn"), ("worker", "celery SHELL")])
def test_the_arguments_choose_the_arm_of_a_case(role, expected):
    assert outcome(follow(ROLES, "/start", role)) == expected


def test_the_environment_chooses_the_arm_of_an_if():
    script = 'if [ "$ROLE" = web ]; then exec gunicorn shop; else celery worker; fi'
    assert outcome(follow(script, ROLE="web")) == "gunicorn"
    assert outcome(follow(script, ROLE="jobs")) == "celery SHELL"
    assert outcome(follow(script)) == "celery SHELL?"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('if [ -n "$DEBUG" ]; then debugger app; else exec app; fi', "app"),
        ("until pg_isready; do sleep 1; done\nexec su-exec shop app", "app"),
        ("if ! migrate; then alert; exit 1; fi\nexec app", "app"),
        ('CMD="gunicorn shop"\n$CMD', "gunicorn SHELL"),
        ('eval "exec gunicorn shop"', "gunicorn"),
        ("gunicorn shop\n./cleanup", "gunicorn SHELL"),
        ("gunicorn shop || page-someone", "gunicorn SHELL"),
        (". /unseen/lib.sh\nstart_app", ""),
        (". /venv/bin/activate\napp", "app SHELL"),
        ("if ! { test -s /a && ready; }; then exit 1; fi\napp", "app SHELL"),
        ('set - gunicorn shop\nset -\n"$@"', "gunicorn SHELL"),
        ("$JAVA_HOME/bin/java -jar a.jar", "java SHELL"),
        ("exec flock /lock app", "flock WRAPPER?"),
        ("exec flock --no-fork /lock app", "flock"),
        ("bash <<'END' &\nset up\nEND\napp", "app SHELL"),
        ("while true; do gunicorn shop; sleep 1; done", "gunicorn SHELL?"),
    ],
)
def test_a_start_script(script, expected):
    assert outcome(follow(script)) == expected


def test_a_trap_that_is_removed_after_the_wait_has_done_its_work():
    script = "trap 'kill $p' TERM\napp &\np=$!\nwait $p\ntrap - TERM\n"
    assert outcome(follow(f"{script}wait $p")) == "app"
    assert outcome(follow(script)) == "app NO_SECOND_WAIT"


@pytest.mark.parametrize(
    "wrapper",
    [
        "opentelemetry-instrument --service_name shop --traces_exporter=otlp",
        "ddtrace-run -p",
        "uv --directory /app run --frozen --env-file .env --with psycopg",
        "poetry -C /app run",
        "setpriv --reuid 1000 --regid 1000 --clear-groups",
        "chpst -u shop -U shop -o 1024",
        "ionice -c 2 -n 7 nice --adjustment 5",
        "stdbuf -o L env --chdir /app",
        "numactl --interleave all -l",
        "chroot --userspec shop /",
    ],
)
def test_the_value_of_a_wrapper_s_option_is_not_the_program(wrapper):
    assert follow({}, *wrapper.split(), "gunicorn", "a:a").argv == ("gunicorn", "a:a")


def test_a_sourced_file_is_found_beside_the_script():
    files = {
        "/app/start": '#!/bin/bash\n. "$(dirname "$0")/lib.sh"\nserve --port 80\n',
        "/app/lib.sh": 'serve() {\n  gunicorn "$@"\n}\n',
    }
    launch = follow(files, "/app/start")
    assert launch.argv == ("gunicorn", "--port", "80")
    place = ScriptPosition(launch.blocker.script, launch.blocker.offset)
    assert (place.script.file, place.line) == ("/app/lib.sh", 2)
    assert not launch.blocker.lacking_exec  # Other scripts may call the same function.


@pytest.mark.parametrize(
    ("command", "script", "expected"),
    [
        ("npm start", "node a.js", "node LAUNCHER?"),
        ("npm start", "exec node a.js", "node"),
        ("npm run start", "migrate && exec node a.js", "node"),
        ("yarn start", "exec node a.js", "node LAUNCHER?"),
        ("npm run other", "exec node a.js", "npm LAUNCHER?"),
    ],
)
def test_a_script_in_package_json(command, script, expected):
    files = {"./package.json": f'{{"scripts": {{"start": "{script}"}}}}'}
    assert outcome(follow(files, *command.split())) == expected


@pytest.mark.parametrize(
    ("script", "cured"),
    [
        ("A=1 app >log", "A=1 exec app >log"),
        ("if [ -e /a ]; then a; else b; fi", "if [ -e /a ]; then exec a; else exec b; fi"),
        ("main() { migrate; app; }\nmain", "main() { migrate; exec app; }\nmain"),
        ("command gunicorn shop", None),
        ("eval gunicorn shop", None),
        ("sh /unseen/work.sh", None),
        ("./unseen.sh", None),
        ("npm start", None),
        ("/usr/local/bin/docker-entrypoint", None),
        ("timeout 1h sh /unseen/work", None),
        ("sudo -u shop /srv/work.sh", None),
        ("setsid gunicorn shop", None),
        ("go run .", None),
        ("trap 'rm /lock' EXIT\napp", None),
        ("app\necho done", None),
        ('run() { "$@"; }\nrun migrate\nrun app', None),
        ("app || fallback", None),
        ("gunicorn shop\nreport", None),
        (". /unseen/lib.sh\nserve", None),
    ],
)
def test_exec_is_offered_only_where_it_cures_and_changes_nothing_else(script, cured):
    places = follow({}, "sh", "-c", script).blocker.lacking_exec
    assert (with_exec(script, (each.offset for each in places)) if places else None) == cured
    if cured:
        assert follow({}, "sh", "-c", cured).blocker is None


RUN = 'run() { "$@"; }\n'


@pytest.mark.parametrize(
    ("before", "other_arm", "is_offered"),
    [
        (RUN, "run celery worker", True),
        (RUN, "trap 'rm /lock' EXIT; celery worker", True),
        (RUN, ". /lib/quiet.sh; celery worker", True),
        (f"trap 'rm /lock' EXIT; trap - EXIT; {RUN}", "celery worker", True),
        (RUN, "run migrate; exec celery worker", False),
        (RUN, "run migrate && celery worker", False),
        (RUN, "if run check; then celery worker; fi", False),
        (RUN, "for each in a b; do run $each; done", False),
        (RUN, "x=$(run a; b)", False),
        (RUN, "(run a; b)", False),
        (RUN, "trap 'rm /lock' EXIT; run celery worker", False),
        (RUN, "trap 'run a; b' EXIT", False),
        (RUN, '"$2" a; b', False),
        (RUN, "eval run a; b", False),
        (RUN, "run a ;& more) b", False),
        (RUN, ". /lib/calls.sh", False),
        (RUN, ". /lib/unseen.sh", False),
        (f"{RUN}setup() {{ run migrate; }}\n", "setup; celery worker", False),
        (f'{RUN}[ "$1" = web ] || trap "rm /lock" EXIT\n', "celery worker", False),
        (f"{RUN}backup() {{ a; }}\n", 'run "$@"', False),
    ],
)
def test_exec_must_suit_the_ways_that_other_containers_take(before, other_arm, is_offered):
    script = f"#!/bin/bash\n{before}case $1 in\nweb) run gunicorn a ;;\n*) {other_arm} ;;\nesac\n"
    files = {"/start": script, "/lib/quiet.sh": "A=1", "/lib/calls.sh": "run a; b"}
    blocker = follow(files, "/start", "web").blocker
    assert (bool(blocker.lacking_exec), blocker.is_shared) == (is_offered, not is_offered)


def test_each_script_on_the_way_to_the_app_needs_its_exec():
    files = {"/work.sh": "#!/bin/sh\necho starting\ncelery worker\n"}
    places = follow(files, "sh", "-c", "sh /work.sh").blocker.lacking_exec
    assert [(each.script.file, each.line) for each in places] == [(None, 1), ("/work.sh", 3)]
    assert outcome(follow(files, "sh", "-c", "exec sh /work.sh")) == "celery SHELL"


SHELLS = {Dialect.DASH: ["dash"], Dialect.BASH: ["bash"], Dialect.BUSYBOX: ["busybox", "sh"]}
APP = """#!/bin/sh
trap 'until [ -e ../finish ]; do sleep 0.05; done; : >drained; exit' TERM
: >ready
sleep 600 & wait
"""
TRAPS = [
    "trap 'kill $p' TERM; ./app & p=$!; wait $p",
    "trap 'kill $p' TERM; ./app & p=$!; wait $p; wait $p",
    "trap 'kill $p' TERM; ./app & p=$!; wait $p; trap - TERM; wait $p",
    "set -e; trap 'kill $p' TERM; ./app & p=$!; wait $p; wait $p",
    "set -e; trap 'kill $p' TERM; ./app & p=$!; wait $p || true; wait $p",
    "trap 'kill $p; wait $p' TERM; ./app & p=$!; wait $p",
    "trap 'kill $p; exit; wait $p' TERM; ./app & p=$!; wait $p",
    "stop() { kill -s TERM $p; wait $p; }; ./app & p=$!; trap stop INT TERM; wait $p",
    "trap 'kill $p; wait $p' INT; ./app & p=$!; wait $p",
    "trap 'kill $p; wait $p' EXIT; ./app & p=$!; wait $p",
    "trap exit TERM; trap 'kill $p; wait $p' EXIT; ./app & p=$!; wait $p",
    "trap 'kill $p; wait $p' TERM; ./app & p=$!; sleep 1000",
    "trap 'kill $p; wait $p' TERM; ./app | cat & p=$!; wait $p",
    "run() { ./app; echo; }; trap 'kill $p; wait $p' TERM; run & p=$!; wait $p",
    "trap 'kill $p' TERM; ./app & p=$!; while kill -0 $p; do wait $p; done",
    "trap 'echo bye' TERM; ./app & wait",
    "trap 'kill $p' TERM; ./app",
]


@pytest.mark.slow
@pytest.mark.parametrize("dialect", Dialect)
def test_the_model_knows_which_traps_let_the_app_drain_under_a_real_shell(dialect, tmp_path):
    need_programs(SHELLS[dialect][0])
    predicted = {each for each in TRAPS if not follow({}, "sh", "-c", each, sh=dialect).blocker}
    shells = {}
    try:
        for number, script in enumerate(TRAPS):
            (folder := tmp_path / str(number)).mkdir()
            (folder / "app").write_text(APP)
            (folder / "app").chmod(0o755)
            command = [*SHELLS[dialect], "-c", f"{script}\n"]
            shells[script] = folder, subprocess.Popen(command, cwd=folder, start_new_session=True)
        wait_until(lambda: all((folder / "ready").exists() for folder, _ in shells.values()))
        waiting = signal_all({script: shell for script, (_, shell) in shells.items()})
        (tmp_path / "finish").touch()
        time.sleep(0.5)  # This gives a shell that is not predicted to exit its chance to.
        wait_until(lambda: all(shells[each][1].poll() is not None for each in predicted))
        exited = {each for each in waiting if shells[each][1].poll() is not None}
        really = {each for each in exited if (shells[each][0] / "drained").exists()}
    finally:
        for _, shell in shells.values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
    assert predicted == really


def signal_all(shells):
    """Send each shell SIGTERM, and return the scripts whose shell then blocks and does not exit."""

    def have_blocked_or_exited():
        states = {psutil.Process(each.pid).status() for each in shells.values()}
        return states <= {psutil.STATUS_SLEEPING, psutil.STATUS_ZOMBIE}

    wait_until(have_blocked_or_exited)
    for shell in shells.values():
        shell.terminate()
    wait_until(have_blocked_or_exited)
    return {script for script, shell in shells.items() if shell.poll() is None}
