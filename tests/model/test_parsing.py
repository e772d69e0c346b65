from fnmatch import fnmatchcase

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lameduck.model.durations import parse_duration, seconds
from lameduck.model.errors import LameduckError
from lameduck.model.programs import program_name, signal_forwarded_by
from lameduck.model.redaction import redact, shown_command
from lameduck.model.settings import glob_matcher
from lameduck.model.signals import exit_code_for, parse_stop_signal


@pytest.mark.parametrize(
    ("text", "value"),
    [("6", 6), ("1.5", 1.5), (".5", 0.5), ("90s", 90), ("2m", 120), ("1m30s", 90), ("250ms", 0.25)],
)
def test_durations(text, value):
    assert parse_duration(text) == value


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "1e3", "5x", "s", "1,5", "9" * 400, "٣"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(LameduckError):
        parse_duration(text)


@given(st.floats(0, 1e6))
def test_a_written_duration_reads_back(value):
    assert parse_duration(seconds(value)) == pytest.approx(value, abs=0.0051)


@given(st.text("0123456789.smhd -", max_size=200))
def test_any_text_is_a_duration_or_a_clear_error(text):
    try:
        assert parse_duration(text) >= 0
    except LameduckError as error:
        assert repr(text) in error.message


@pytest.mark.parametrize("text", ["QUIT", "sigquit", "SIGQUIT", "3"])
def test_signals_have_several_spellings(text):
    assert parse_stop_signal(text) == "SIGQUIT"


def test_exit_codes_use_linux_numbers():
    codes = [exit_code_for(name) for name in ("SIGTERM", "SIGUSR1", "SIGWINCH", "SIGRTMIN+3")]
    assert codes == [143, 138, 156, 165]


@pytest.mark.parametrize(
    ("argv", "name"),
    [
        (["/venv/bin/python3.11", "/venv/bin/gunicorn", "app:app"], "gunicorn"),
        (["python", "-X", "dev", "-u", "-m", "uvicorn"], "uvicorn"),
        (["python", "-u", "jobs/worker.py"], "python"),
        (["gunicorn: master [app:app]"], "gunicorn"),
        (["nginx: master process /usr/sbin/nginx -c /etc/nginx.conf"], "nginx"),
        (["[celeryd: celery@host:MainProcess] -active-"], "celery"),
        (["rq:worker:abc: Listening on default"], "rq"),
        (["ruby", "bin/puma"], "puma"),
        (["ruby", "app.rb"], "ruby"),
        (["npm start", "", ""], "npm"),
        (["node", "/usr/lib/node_modules/npm/bin/npm-cli.js", "start"], "npm"),
        (["node", "/opt/yarn/bin/yarn.js"], "yarn"),
        (["/opt/my app/node", "server.js"], "node"),
        (["/bin/busybox", "sh", "-c", "app"], "sh"),
        (["python", "-c", "from multiprocessing.resource_tracker import main"], "resource_tracker"),
        ([], ""),
    ],
)
def test_programs_are_named_through_interpreters_and_titles(argv, name):
    assert program_name(argv) == name


def test_an_init_may_rewrite_a_signal():
    init = ["dumb-init", "--rewrite", "15:12", "--", "app"]
    assert signal_forwarded_by(init, "SIGTERM") == "SIGUSR2"
    assert signal_forwarded_by(init, "SIGINT") == "SIGINT"


@pytest.mark.parametrize(
    "command",
    [
        ["env", "DATABASE=hunter2", "app"],
        ["env", "GREETING=say hunter2", "app"],
        ["app", "--password", "hunter2"],
        ["app", "--api-key=hunter2"],
        ["redis-cli", "-h", "db", "-a", "hunter2", "shutdown"],
        ["env", "A=1", "/usr/bin/redis-cli", "-a", "hunter2"],
        ["curl", "-u", "me:hunter2", "localhost"],
        ["curl", "-H", "Authorization: token hunter2"],
        ["mysqladmin", "-phunter2", "shutdown"],
        ["app", "-Dspring.datasource.password=hunter2"],
        ["app", "postgres://me:hunter2@db/shop"],
        ["sh", "-c", "A='say hunter2' exec app --token hunter2"],
        ["sh", "-c", "x " * 190 + "https://me:hunter2hunter2hunter2@host"],
    ],
)
def test_a_shown_command_holds_no_credential(command):
    assert "hunter" not in shown_command(command)


def test_a_shown_command_keeps_the_rest():
    assert shown_command(["sh", "-c", "A=1 app --workers=4"]) == "sh -c 'A=*** app --workers=4'"
    assert shown_command(["redis-cli", "-p", "1", "-a", "x", "save"]).endswith("-p 1 -a *** save")
    assert shown_command(["app", "--keep-alive", "5"]) == "app --keep-alive 5"
    assert redact("http://h/slow?seconds=2&token=abc") == "http://h/slow?seconds=2&token=***"


@given(st.text("ab/*", max_size=6), st.text("ab/", max_size=6))
@example("ab*ba", "aba")
@example("*a*a", "a")
def test_a_glob_matches_what_fnmatch_does(glob, text):
    assert glob_matcher(glob)(text) == fnmatchcase(text, glob)
