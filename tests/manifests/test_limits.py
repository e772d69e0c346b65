"""The limits that keep a large input within memory, and the cost of many copies of an object."""

import gc

import pytest

from lameduck.manifests import documents, loading, source
from lameduck.manifests.nodes import nodes_of
from lameduck.workload import copies
from tests.support.cli import in_process
from tests.support.manifests import as_yaml, deployment, service, write

FAULTY = as_yaml(deployment(hook=40, spec={}))


@pytest.mark.parametrize(
    ("character", "share"), [("\xe9", 0.6), ("\u2014", 0.3), ("\U0001f600", 0.15)]
)
def test_the_size_limit_counts_the_memory_that_a_text_takes(monkeypatch, character, share):
    monkeypatch.setattr(source, "_MAX_BYTES", limit := 4 << 20)
    text = character + "a" * int(share * limit)
    assert source.decode_source("a", text.encode()).text == text
    run = in_process("check", "-", stdin=f"# {text * 2}")
    assert (run.status, "larger than the limit" in run.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("---\n" * 30, "20 documents"),
        ("- {apiVersion: v1, kind: A}\n" * 30, "20 objects"),
        ("- " * 150 + "a\r" * 150, "200 lines"),
    ],
)
def test_too_many_parts_are_refused(monkeypatch, text, says):
    monkeypatch.setattr(documents, "_MAX_SEPARATORS", 200)
    for module in (documents, loading):
        monkeypatch.setattr(module, "MAX_OBJECTS", 20)
    run = in_process("check", "-", stdin=text)
    assert (run.status, f"the limit of {says}" in run.stderr) == (2, True)


def test_a_huge_document_is_checked_but_not_quoted_or_edited(monkeypatch, tmp_path):
    monkeypatch.setattr(documents, "_MAX_SEPARATORS_TO_QUOTE", 10)
    write(tmp_path, {"web.yaml": FAULTY})
    run = in_process("check", ".", "--fix", cwd=tmp_path)
    assert (run.status, (tmp_path / "web.yaml").read_text()) == (1, FAULTY)
    assert "1 | spec.template.spec.containers[0].lifecycle.preStop" in run.stdout
    assert "too large to edit" in run.stdout


@pytest.mark.costly
def test_finding_a_line_leaves_no_cycle_since_check_runs_with_the_collector_off():
    gc.collect()
    gc.disable()
    try:
        for number in range(5):
            nodes_of(f"a: [{number}]")
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_copies_in_other_folders_are_never_compared(monkeypatch, tmp_path):
    compared = []
    nearness = copies.nearness
    monkeypatch.setattr(copies, "nearness", lambda *two: compared.append(two) or nearness(*two))
    objects = {"web": deployment(spec={}), "service": service()}
    write(tmp_path, {f"c{n}/{k}.yaml": v for n in range(30) for k, v in objects.items()})
    assert len(in_process("check", ".", "--format=json", cwd=tmp_path).json["findings"]) == 30
    assert 0 < len(compared) <= 4 * 30
