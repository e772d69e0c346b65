"""The entry points, the help, `rules` and shell completion."""

import subprocess
import sys
from pathlib import Path

import pytest

from lameduck import __version__
from lameduck.cli import main
from lameduck.model.rules import RULES
from tests.support.cli import in_process
from tests.support.needs import need_programs


@pytest.mark.parametrize("name", ["lameduck", "kubectl-lameduck"])
def test_both_commands_give_the_version(name):
    output = subprocess.check_output([Path(sys.executable).with_name(name), "--version"], text=True)
    assert output == f"lameduck {__version__}\n"


@pytest.mark.costly
def test_the_plugin_calls_itself_what_was_typed():
    plugin = Path(sys.executable).with_name("kubectl-lameduck")
    output = subprocess.check_output([plugin, "why", "--help"], text=True)
    assert output.startswith("Usage: kubectl lameduck why ")


@pytest.mark.parametrize("command", [[], *([name] for name in main.list_commands(None))])
def test_help_has_examples(command):
    run = in_process(*command, "--help")
    assert run.status == 0
    assert "Example" in run.stdout


def test_rules_lists_the_catalogue_and_explains_one():
    listed = in_process("rules").stdout
    assert all(rule in listed for rule in RULES)
    assert max(map(len, listed.splitlines())) <= 80
    assert "Cure:" in in_process("rules", "hook-waits-for-pid1").stdout
    assert len(in_process("rules", "--format=json").json["rules"]) == len(RULES)


def test_a_mistyped_rule_gets_a_suggestion():
    in_process("rules", "signal-ignord").assert_refused("Did you mean signal-ignored?")


@pytest.mark.costly
@pytest.mark.parametrize(
    ("typed", "offered"), [("lameduck reh", "rehearse"), ("lameduck rules near", "near-miss")]
)
def test_bash_completes(typed, offered):
    need_programs("bash")
    script = f"""
        eval "$(lameduck completion bash)"
        COMP_WORDS=({typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _lameduck_completion lameduck; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True).strip() == offered


def test_check_runs_its_exit_handlers_and_keeps_its_status_though_it_ends_at_once(tmp_path):
    program = (
        "import atexit; from lameduck import __main__, cli; main = cli.main\n"
        "cli.main = lambda: (atexit.register(print, 'tidied', end=''), main())\n"
        "__main__.run()"
    )
    command = [sys.executable, "-c", program, "check", "missing.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "tidied")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
def test_output_to_a_full_disk_is_an_error_with_no_traceback():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "lameduck", "rules"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "Error: [Errno 28] No space left on device\n")
