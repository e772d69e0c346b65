import re
import shlex
from pathlib import Path

import pytest
import yaml

from lameduck.check.request import CheckRequest
from lameduck.check.rules import MODULES
from lameduck.check.run import check
from lameduck.model.rules import FAMILIES, RULES
from lameduck.output.rules import catalogue_as_markdown, example_of
from tests.support.cli import best_of_three, exited_in_time, lameduck, wait_until
from tests.support.manifests import findings, write
from tests.support.needs import need_namespaces, need_programs

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_rule_has_a_word_id_a_cause_evidence_and_a_cure(rule):
    assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)+", rule.id)
    assert all(text.endswith(".") for text in (rule.cause, rule.evidence, rule.cure))


def test_each_module_of_check_is_a_rule():
    assert MODULES.keys() <= RULES.keys()


def example(rule_id, form):
    lines = example_of(RULES[rule_id]).splitlines(keepends=True)
    return "".join(line[1:] for line in lines if line[0] in (" ", form))


def is_rehearsed(rule):
    return example(rule, "-").startswith("lameduck rehearse")


def findings_in(text, folder):
    """An example that starts with `# values.yaml` is a chart, whose files have such headings."""
    if not text.startswith("# values.yaml"):
        return findings(text)
    need_programs("helm")
    _, *parts = re.split(r"(?m)^# (\S+)\n", text)
    files = dict(zip(parts[::2], parts[1::2], strict=True))
    write(folder, {"Chart.yaml": {"apiVersion": "v2", "name": "web", "version": "1.0.0"}, **files})
    return [each.finding for each in check(CheckRequest([folder])).diagnostics]


@pytest.mark.parametrize("rule", MODULES)
def test_check_finds_the_faulty_example_and_passes_the_sound_one(rule, tmp_path):
    severities = {each.rule: each.severity for each in findings_in(example(rule, "-"), tmp_path)}
    assert rule in severities
    assert (severities[rule] == "note") is (RULES[rule].severity == "note")
    sound = findings_in(example(rule, "+"), tmp_path)
    assert [each for each in sound if each.rule == rule or each.severity != "note"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule", [rule for rule in RULES if rule not in MODULES and is_rehearsed(rule)]
)
def test_rehearse_finds_the_faulty_example_and_passes_the_sound_one(rule, port):
    def run(form):
        command = example(rule, form).replace("\\\n", "").replace("8000", str(port))
        return lameduck("rehearse", "--format=json", *shlex.split(command)[2:], cwd=ROOT)

    need_namespaces()
    # The examples are meant to be quick, so some leave only a second between their events.
    faulty = best_of_three(lambda: run("-"), lambda each: rule in each.json["repeat"]["rules"])
    assert faulty.finding(rule)
    sound = best_of_three(lambda: run("+"), exited_in_time)
    assert sound.verdict == "clean"
    assert rule not in sound.json["repeat"]["rules"]


@pytest.mark.parametrize(
    "rule", [rule for rule in RULES if not (rule in MODULES or is_rehearsed(rule))]
)
def test_watch_finds_the_faulty_example_and_passes_the_sound_one(rule, cluster):
    def stopped(form):
        text = example(rule, form).replace("busybox", cluster.image)
        cluster.start(yaml.safe_load(text))
        wait_until(lambda: "up" in cluster.kubectl("logs", "app"))
        (record,) = cluster.watched(*text.rpartition("# kubectl ")[2].split()).records
        return [finding["rule"] for finding in record["findings"]]

    assert rule in best_of_three(lambda: stopped("-"), bool)
    assert stopped("+") == []


def test_no_two_rules_share_an_id():
    assert sum(map(len, FAMILIES.values())) == len(RULES)


def test_the_rules_page_is_current():
    assert (ROOT / "docs/rules.md").read_text() == catalogue_as_markdown() + "\n", "run `make docs`"
