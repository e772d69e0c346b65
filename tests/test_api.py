"""The Python API, which runs `check` and `rehearse` as processes."""

import pytest

from lameduck.api import LameduckError, check, rehearse
from tests.support.jobs import ROOT
from tests.support.manifests import obj, write
from tests.support.servers import toy

SHOP, SOUND = ROOT / "examples/shop", ROOT / "examples/busy-pods/worker.yaml"


def test_check():
    result = check([SHOP, SOUND], platform=["gke-spot", "ec2-spot"])
    assert (result.verdict, "signal-swallowed" in result.rules) == ("faulty", True)
    with pytest.raises(AssertionError, match=r"(?s)web\.yaml:17.*cure: Put `exec`"):
        result.assert_clean()
    assert [check(SOUND, fail_on=each).verdict for each in (None, "note")] == ["clean", "faulty"]


@pytest.mark.costly
def test_what_could_not_be_checked_is_never_clean(tmp_path):
    (tmp_path / "broken.yaml").write_text("kind: Deployment\napiVersion: apps/v1\nspec: [")
    with pytest.raises(LameduckError, match=r"broken\.yaml"):
        check(SOUND, tmp_path / "broken.yaml")
    with pytest.raises(LameduckError, match="empty"):
        check([])
    with pytest.raises(LameduckError, match="is a manifest, not a chart's values"):
        check(ROOT / "charts/lameduck", values=SHOP / "web.yaml")
    with pytest.raises(LameduckError, match="--platfrom"):
        check(SOUND, platfrom="gke")
    with pytest.raises(LameduckError, match="list of words"):
        rehearse("gunicorn app:app")


def test_a_release_that_was_not_rendered_cannot_pass_for_clean(tmp_path):
    source = {"repoURL": "https://charts.invalid", "chart": "web", "targetRevision": "1.0.0"}
    write(
        tmp_path, {"app.yaml": obj("Application", {"source": source}, api="argoproj.io/v1alpha1")}
    )
    result = check(tmp_path, fail_on="never")
    assert (result.verdict, bool(result), result.findings) == ("inconclusive", False, [])
    with pytest.raises(AssertionError, match=r"(?s)inconclusive.*app\.yaml.*--fetch"):
        result.assert_clean()


@pytest.mark.slow
def test_rehearse(port, url):
    assert "port-closed-while-routed" in rehearse(toy(port), url=url).rules
    rehearse(toy(port), url=url, pre_stop=["sleep", 2]).assert_clean()
