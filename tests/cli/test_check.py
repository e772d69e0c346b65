"""The `check` command: exit statuses, formats, and the ways to ignore a finding.

Tests run it in this process, unless they depend on a real pipe for standard input.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from msgspec.structs import replace

from lameduck.check.request import CheckRequest
from lameduck.check.run import check
from lameduck.output.check.coverage import coverage_lines
from tests.support.cli import in_process, lameduck
from tests.support.manifests import as_yaml, deployment, obj, service, write
from tests.support.needs import need_programs

ROOT = Path(__file__).parents[2]
FAULTY = deployment(hook=40, spec={})


@pytest.fixture
def repo(tmp_path):
    return write(tmp_path, {"k8s/web.yaml": FAULTY, ".git/HEAD": ""})


def rules(run):
    return [each["rule"] for each in run.json["findings"]]


def test_a_diagnostic_has_the_line_the_cure_and_the_fix(repo):
    run = lameduck("check", cwd=repo)
    assert run.status == 1
    assert run.stdout == (
        "error[hook-exceeds-grace]: Deployment/web\n"
        "  The preStop hook takes 40s and so uses up the default 30s grace period, which\n"
        "  leaves the program 2s to stop. The API server rejects a sleep that is longer\n"
        "  than the grace period.\n"
        "  --> k8s/web.yaml:15:11\n"
        "  15 | preStop:\n"
        "     | ^^^^^^^\n"
        "  cure: Shorten the hook, or raise the grace period:\n\n"
        "          terminationGracePeriodSeconds: 55\n"
        "  fix:  `--fix` edits the manifest to fix this.\n\n"
        "Not known: how the program stops in 1 of 1 container, from shop/web. Describe\n"
        "  the program in a [[server]] table of the config file, check its Dockerfile\n"
        "  too, or give `--inspect-images`.\n"
        "Checked 1 workload: 1 error.\n"
    )


def test_a_missing_delay_is_shown_once_and_fails_only_if_asked_to():
    text = as_yaml([deployment(), deployment(name="canary"), service()])
    run = lameduck("check", stdin=text)
    assert (run.status, run.stdout.count("port-closed-while-routed")) == (0, 1)
    assert "Deployment/web" in run.stdout
    assert "Deployment/canary" in run.stdout
    assert in_process("check", "-", "--fail-on=warning", stdin=text).status == 1


@pytest.mark.parametrize(("delay", "status"), [("soon", 2), ("", 2), ("5s", 1), ("${DELAY}", 1)])
def test_a_malformed_routing_delay_is_named_once_and_hides_no_finding(delay, status):
    annotated = service()
    annotated["metadata"]["annotations"] = {"lameduck/routing-delay": delay}
    run = in_process("check", "-", stdin=as_yaml([FAULTY, deployment(name="canary"), annotated]))
    assert run.status == status
    assert "hook-exceeds-grace" in run.stdout
    assert run.stderr.count("must be a duration") == (status == 2)
    assert ("Service/web" in run.stderr and "routing-delay" in run.stderr) == (status == 2)


def test_a_flag_that_was_given_is_not_advised(repo):
    report = check(CheckRequest([repo]))
    for were_read in (False, True):
        advice = dict(coverage_lines(replace(report, images_were_read=were_read)))["Not known"]
        assert ("--inspect-images" in advice) is not were_read


def test_notes_are_folded_unless_asked_for():
    text = as_yaml(deployment())
    assert "budget-missing" not in in_process("check", "-", stdin=text).stdout
    assert "budget-missing" in in_process("check", "-", "--notes", stdin=text).stdout


@pytest.mark.parametrize("text", ["", "just text", as_yaml(service())])
def test_no_workload_is_never_a_pass(text):
    in_process("check", "-", stdin=text).assert_refused("no workload was found")


def test_a_broken_file_does_not_hide_the_others(repo):
    write(repo, {"k8s/bad.yaml": "apiVersion: v1\nkind: [\n"})
    run = in_process("check", ".", "nowhere.yaml", cwd=repo)
    assert run.status == 2
    assert "hook-exceeds-grace" in run.stdout
    assert "k8s/bad.yaml:2" in run.stderr
    assert "nowhere.yaml: there is no such file" in run.stderr


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--platform=mars"], "gke-spot"),
        (["--kube-version=new"], "1.31"),
        (["--fix", "--diff"], "--diff"),
        (["--fix", "-"], "in place"),
        (["--set=a=b"], "Helm chart"),
        (["--baseline=none.json"], "--write-baseline"),
        (["--baseline=k8s/web.yaml"], "not a baseline"),
    ],
)
def test_a_bad_option(repo, flags, says):
    in_process("check", *flags, cwd=repo).assert_refused(says)


def test_the_timeline_draws_the_grace_period():
    text = as_yaml([deployment(hook=10, command=["gunicorn", "--graceful-timeout=25"]), service()])
    run = in_process("check", "-", "--timeline", "--platform=gke-spot", stdin=text)
    assert f"{'=' * 10}{'#' * 20}X" in run.stdout
    assert "15s on GKE Spot nodes" in run.stdout
    report = in_process("check", "-", "--timeline", "--format=json", stdin=text).json
    (timeline,) = report["timelines"]
    (timing,) = timeline["containers"]
    assert (timing["signalled_at"], timing["kill_due_at"], timing["killed"]) == (10, 30, True)


def test_json_has_the_contracts_fields(repo):
    report = in_process("check", "--format=json", cwd=repo).json
    (finding,) = report["findings"]
    assert report["schema"] == 1
    assert finding["object"] == {"kind": "Deployment", "namespace": "", "name": "web"}
    assert (finding["container"], finding["file"], finding["line"]) == ("web", "k8s/web.yaml", 15)


def test_sarif_points_at_the_line_and_describes_the_rule(repo):
    (run,) = in_process("check", "--format=sarif", cwd=repo).json["runs"]
    (result,) = run["results"]
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
    place = result["locations"][0]["physicalLocation"]
    assert place == {"artifactLocation": {"uri": "k8s/web.yaml"}, "region": {"startLine": 15}}


@pytest.mark.parametrize(("fail_on", "failures"), [("error", "1"), ("never", "0")])
def test_junit_fails_when_the_command_does(repo, fail_on, failures):
    run = in_process("check", "--format=junit", "--fail-on", fail_on, cwd=repo)
    assert ElementTree.fromstring(run.stdout).get("failures") == failures == str(run.status)


@pytest.mark.parametrize("form", ["text", "github", "junit"])
def test_hostile_names_stay_text(form):
    name = "a\x1b[2J\n::error::x</testcase>"
    run = in_process(
        "check", "-", "--format", form, "--timeline", stdin=as_yaml(deployment(name=name, hook=40))
    )
    assert all(line.isprintable() for line in run.stdout.split("\n"))
    assert "\n::error::x" not in run.stdout
    assert "x</testcase>" not in run.stdout or form != "junit"


@pytest.mark.parametrize(
    "dump",
    [
        as_yaml,
        lambda each: json.dumps(each[0]),
        lambda each: yaml.safe_dump_all(each, default_flow_style=True),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--diff", "--unsafe-fixes"], ["--format=json", "--diff"]])
def test_no_output_holds_an_environment_value_or_a_secret(dump, flags):
    web = deployment(
        hook=40, command=["sh", "-c", "API_KEY=swordfish serve"], env={"DB": "hunter2"}
    )
    web["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 30
    run = in_process("check", "-", *flags, stdin=dump([web, obj("Secret", data={"a": "hunter2"})]))
    assert run.status == 1
    assert "hunter2" not in run.stdout + run.stderr
    assert "swordfish" not in run.stdout + run.stderr


@pytest.mark.parametrize("value", ["hook-exceeds-grace", "grace-zero, hook-exceeds-grace", "all"])
def test_an_annotation_ignores(value):
    for workload in (
        deployment(hook=40, spec={}, notes={"lameduck/ignore": value}),
        deployment(hook=40, spec={}, meta={"annotations": {"lameduck/ignore": value}}),
    ):
        run = in_process("check", "-", "--format=json", stdin=as_yaml(workload))
        assert (run.status, run.json["ignored"]) == (0, 1)


def test_a_mistyped_annotation_is_an_error():
    run = in_process("check", "-", stdin=as_yaml(deployment(notes={"lameduck/ignore": "hooks"})))
    assert (run.status, "'hooks' is neither" in run.stderr) == (2, True)


@pytest.mark.parametrize(
    ("config", "status"),
    [
        ('ignore = ["hook-exceeds-grace"]', 0),
        ('[[ignore]]\nobject = "Deployment/w*"\npath = "k8s"\nreason = "soon"', 0),
        ('[[ignore]]\nrule = "hook-exceeds-grace"\nnamespace = "other"', 1),
        ('fail-on = "never"', 0),
        ('exclude = ["k8s/*.yaml"]', 2),
        ('exclude = ["./k8s"]', 2),
        ('exclude = ["./*.yml", "./web.yaml"]', 1),
        ('[[ignore]]\npath = "."', 0),
        ('[[ignore]]\npath = ".*"', 1),
    ],
)
def test_the_config_file_is_found_from_a_subfolder(repo, config, status):
    write(repo, {".lameduck.toml": config})
    assert in_process("check", cwd=repo / "k8s").status == status


def test_a_flag_overrides_the_config_file(repo):
    write(repo, {".lameduck.toml": 'fail-on = "never"\nplatform = "aci"'})
    run = in_process("check", "--fail-on=error", "--format=json", cwd=repo)
    assert (run.status, "platform-rejects-hooks" in rules(run)) == (1, True)


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ("ignroe = []", "no setting"),
        ('ignore = ["grace-0"]', "no rule"),
        ("a = ", "line 1"),
        ("kube-version = 1.30", "quoted"),
    ],
)
def test_a_bad_config_file(repo, config, says):
    write(repo, {".lameduck.toml": f"{config}\n"})
    in_process("check", cwd=repo).assert_refused(".lameduck.toml", says)


def test_a_baseline_hides_old_findings_through_edits_and_shows_new_ones(repo):
    assert in_process("check", "--write-baseline=known.json", cwd=repo).status == 0
    write(
        repo,
        {"k8s/web.yaml": [deployment(name="new", grace=0, spec={}), deployment(hook=50, spec={})]},
    )
    run = in_process("check", "--baseline=../known.json", "--format=json", cwd=repo / "k8s")
    assert (rules(run), run.json["ignored"]) == (["grace-zero"], 1)


def test_a_baseline_is_never_written_over_another_file(repo):
    assert in_process("check", "--write-baseline=k8s/web.yaml", cwd=repo).status == 2
    assert (repo / "k8s/web.yaml").read_text() == as_yaml(FAULTY)


def test_the_pre_commit_hook_checks_the_repository(repo):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert lameduck(*hook["entry"].split()[1:], *hook["args"], cwd=repo).status == 1


def test_the_actions_script_annotates_the_line(repo, tmp_path_factory):
    need_programs("bash")
    runner = tmp_path_factory.mktemp("runner")
    (runner / "lameduck").symlink_to(Path(sys.executable).parents[1])
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    env = {**os.environ, "RUNNER_TEMP": str(runner), "PATHS": "k8s\n", "ARGS": "--notes"}
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=repo, env=env, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stdout.startswith(
        "::error file=k8s/web.yaml,line=15,title=lameduck%3A hook-exceeds-grace::"
    )


def test_check_into_a_pipe_loads_no_network_or_terminal_library(repo):
    run = lameduck("check", "--timeline", cwd=repo, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "lameduck.output.terminal" in imported
    assert not imported & {"asyncio", "ssl", "psutil", "rich"}
