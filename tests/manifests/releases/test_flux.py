"""The releases of Flux HelmReleases and Kustomizations."""

import hashlib
from pathlib import Path

import pytest

from lameduck.manifests.commands import output_of
from lameduck.manifests.releases import chart_contents
from lameduck.manifests.releases.charts import ChartReference, oci_chart
from lameduck.manifests.releases.release import NotRenderedError, Release
from lameduck.manifests.releases.repositories import Downloads, Repositories
from lameduck.model.errors import LameduckError
from tests.support.charts import chart, loaded_from, messages, sleeps
from tests.support.cli import in_process
from tests.support.manifests import deployment, obj, write
from tests.support.needs import need_programs

OWN = {"kind": "GitRepository", "name": "flux-system"}
SLEEP = "/spec/template/spec/containers/0/lifecycle/preStop/sleep/seconds"


def helm_release(**spec):
    spec = {"chart": {"spec": {"chart": "./charts/web", "sourceRef": OWN}}, **spec}
    return obj("HelmRelease", spec, name="shop", api="helm.toolkit.fluxcd.io/v2")


def kustomization(path, name="apps", **spec):
    spec = {"path": path, "sourceRef": OWN, **spec}
    return obj("Kustomization", spec, name=name, api="kustomize.toolkit.fluxcd.io/v1")


def replacing(kind, path, value):
    return {"target": {"kind": kind}, "patch": f"- {{op: replace, path: {path}, value: {value}}}"}


def values_of(loaded):
    (release,) = [source.release for source in loaded.manifests if source.release]
    return release.values


def test_a_release_is_named_after_its_target_namespace(tmp_path):
    files = {
        **chart("charts/web"),
        "hr.yaml": helm_release(targetNamespace="eu", values={"sleep": 4}),
    }
    assert sleeps(loaded_from(tmp_path, files)) == ["eu/eu-shop-web 4"]


def apps(release, **spec):
    return {
        **chart("charts/web"),
        "apps/release.yaml": release,
        "apps/kustomization.yaml": {"resources": ["release.yaml"]},
        "cluster/apps.yaml": kustomization("./apps", targetNamespace="store", **spec),
    }


def test_a_kustomization_gives_its_release_a_namespace_and_variables(tmp_path):
    sources = [{"kind": "ConfigMap", "name": "settings"}, {"kind": "Secret", "name": "private"}]
    release = helm_release(values={"sleep": "${PAUSE:=2}", "host": "${DOMAIN}"})
    files = apps(release, postBuild={"substituteFrom": sources})
    files["cluster/settings.yaml"] = obj("ConfigMap", name="settings", data={"PAUSE": "7"})
    loaded = loaded_from(tmp_path, files)
    assert sleeps(loaded) == ["store/shop-web 7"]
    (values,) = values_of(loaded)
    assert (values.file, values.path) == (Path("apps/release.yaml"), ("spec", "values"))


SECRET = {"substituteFrom": [{"kind": "Secret", "name": "private"}]}


def checked(folder, files):
    need_programs("helm", "kustomize")
    run = in_process("check", ".", "--format=json", cwd=write(folder, files))
    report = run.json
    loud = [each for each in report["findings"] if each["severity"] != "note"]
    found = sorted(f"{each['severity']} {each['rule']}" for each in loud)
    return found, "may override" in " ".join(run.stderr.split()), run.status


@pytest.mark.parametrize(
    ("post_build", "grace", "expected"),
    [
        (SECRET, "${GRACE:=5}", (["warning hook-exceeds-grace"], True, 3)),
        (SECRET, "${GRACE:=60}", ([], True, 3)),
        (SECRET, "${GRACE}", ([], True, 3)),
        (SECRET, 60, ([], True, 0)),
        (SECRET, 5, (["error hook-exceeds-grace"], True, 1)),
        ({"substitute": {"A": "b"}}, "${GRACE:=5}", (["error hook-exceeds-grace"], False, 1)),
        (
            SECRET | {"substitute": {"GRACE": "5", "TZ": "CET"}},
            "${GRACE:=60}",
            (["error hook-exceeds-grace"], False, 1),
        ),
    ],
)
def test_a_default_that_a_secret_may_override_is_not_certain(tmp_path, post_build, grace, expected):
    files = {
        "apps/web.yaml": deployment(grace=grace, hook="sleep 20", env={"TZ": "${TZ:=UTC}"}),
        "apps/kustomization.yaml": {"resources": ["web.yaml"]},
        "cluster/apps.yaml": kustomization("./apps", postBuild=post_build),
    }
    assert checked(tmp_path, files) == expected


@pytest.mark.parametrize(
    ("values", "severity", "status"),
    [
        ({"sleep": "${PAUSE:=50}"}, "warning", 3),
        ({"sleep": 50, "zone": "${ZONE:=a}"}, "warning", 3),
        ({"sleep": 50}, "error", 1),
    ],
)
def test_such_a_default_in_a_release_gives_no_error_and_no_pass(tmp_path, values, severity, status):
    found, _, ended = checked(tmp_path, apps(helm_release(values=values), postBuild=SECRET))
    assert (found, ended) == ([f"{severity} hook-exceeds-grace"], status)


def test_values_that_a_patch_has_changed_have_no_file_to_edit(tmp_path):
    patches = [replacing("HelmRelease", "/spec/values/sleep", 8)]
    loaded = loaded_from(tmp_path, apps(helm_release(values={"sleep": 2}), patches=patches))
    assert sleeps(loaded) == ["store/shop-web 8"]
    assert [each.file for each in values_of(loaded)] == [None]


def test_values_come_from_a_generated_config_map_and_never_from_a_secret(tmp_path):
    sources = [{"kind": "ConfigMap", "name": "shop"}, {"kind": "Secret", "name": "keys"}]
    generator = {
        "name": "shop",
        "files": ["values.yaml=own.yaml"],
        "options": {"disableNameSuffixHash": True},
    }
    files = apps(helm_release(valuesFrom=sources)) | {"apps/own.yaml": {"sleep": 6}}
    files["apps/kustomization.yaml"] |= {"configMapGenerator": [generator]}
    loaded = loaded_from(tmp_path, files)
    assert sleeps(loaded) == ["store/shop-web 6"]
    assert values_of(loaded)[0].file == Path("apps/own.yaml")
    assert "without the values in its Secret keys" in messages(loaded.skipped)[0]


def test_a_post_renderer_changes_what_is_checked(tmp_path):
    renderers = [{"kustomize": {"patches": [replacing("Deployment", SLEEP, 9)]}}]
    assert sleeps(loaded_from(tmp_path, apps(helm_release(postRenderers=renderers)))) == [
        "store/shop-web 9"
    ]


def test_a_folder_of_plain_files_is_checked_once_as_flux_patches_it(tmp_path):
    files = {
        "apps/web/web.yaml": deployment(hook=1),
        "cluster/apps.yaml": kustomization("./apps", patches=[replacing("Deployment", SLEEP, 5)]),
        "cluster/sync.yaml": kustomization("./cluster", "flux-system"),
        "cluster/kustomization.yaml": {"resources": ["apps.yaml", "sync.yaml"]},
    }
    assert sleeps(loaded_from(tmp_path, files)) == ["/web 5"]


def test_a_remote_chart_is_listed_once_at_its_own_file(tmp_path):
    spec = {"url": "oci://registry.example/charts/cache", "ref": {"tag": "1.0.0"}}
    source = obj("OCIRepository", spec, name="cache", api="source.toolkit.fluxcd.io/v1")
    release = helm_release(chart=None, chartRef={"kind": "OCIRepository", "name": "cache"})
    loaded = loaded_from(tmp_path, apps([release, source]))
    expected = (
        "apps/release.yaml: HelmRelease/shop: its chart is remote, and `--fetch` would download it"
    )
    assert (loaded.problems, messages(loaded.unrendered)) == ([], [expected])


def test_a_long_release_name_is_shortened(tmp_path):
    files = {**chart("charts/web"), "hr.yaml": helm_release(targetNamespace="n" * 50)}
    digest = hashlib.sha256(b"n" * 50 + b"-shop").hexdigest()[:12]
    assert sleeps(loaded_from(tmp_path, files)) == [f"{'n' * 50}/{'n' * 40}-{digest}-web 1"]


@pytest.mark.parametrize(
    ("kind", "name", "file"),
    [
        ("GitRepository", "charts/web", "charts/web/prod.yaml"),
        ("HelmRepository", "web", "prod.yaml"),
    ],
)
def test_values_files_take_the_place_of_the_chart_s_defaults(tmp_path, kind, name, file):
    spec = {"chart": name, "version": "1.0.0", "valuesFiles": [file]}
    spec["sourceRef"] = OWN | {"kind": kind}
    files = chart("charts/web", values={"broken": True}) | {
        "charts/web/templates/b.yaml": "{{ if .Values.broken }}{{ fail `defaults` }}{{ end }}",
        "charts/web/prod.yaml": {"sleep": 6},
        "hr.yaml": helm_release(chart={"spec": spec}),
    }
    assert sleeps(loaded_from(tmp_path, files)) == ["/shop-web 6"]


def test_a_quoted_value_for_a_target_path_loses_its_quotes(tmp_path):
    entry = {"kind": "ConfigMap", "name": "c", "valuesKey": "a", "targetPath": "sleep"}
    objects = [helm_release(valuesFrom=[entry]), obj("ConfigMap", name="c", data={"a": "'7'"})]
    loaded = loaded_from(tmp_path, {**chart("charts/web"), "hr.yaml": objects})
    flags = [each.release.set_flags for each in loaded.manifests if each.release]
    assert flags == [("--set-string=sleep=7",)]


def built(folder, own, manifest=None, **spec):
    """Return what is read of a kustomization that names a file outside its own folder."""
    files = {
        "shared/web.yaml": manifest or deployment(hook=1),
        "apps/kustomization.yaml": {"resources": ["../shared/web.yaml"], **own},
        "cluster/apps.yaml": kustomization("./apps", **spec),
    }
    return loaded_from(folder, files)


def test_a_kustomization_is_edited_and_not_built_upon(tmp_path):
    own = {"namePrefix": "a-", "images": [{"name": "shop/web", "newName": "mirror/web"}]}
    patch = deployment(hook=4)
    patch["spec"]["template"]["spec"]["containers"][0].pop("image")
    images = [{"name": "shop/web", "newTag": "9"}]
    loaded = built(tmp_path, own, namePrefix="b-", images=images, patchesStrategicMerge=[patch])
    assert sleeps(loaded) == ["/b-web 4"]
    assert any("mirror/web:9" in source.text for source in loaded.manifests)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({"A": "5\n"}, "sleep $PAUSE 5 2"), ({}, "sleep $$PAUSE ${A} ${B:=2}")],
)
def test_variables_are_substituted_as_flux_does(tmp_path, variables, expected):
    manifest = deployment(hook="sleep $$PAUSE ${A} ${B:=2}")
    loaded = built(tmp_path, {}, manifest, postBuild={"substitute": variables})
    assert any(expected in source.text for source in loaded.manifests if source.build)


def test_a_kustomization_reads_nothing_outside_the_repository(tmp_path):
    write(tmp_path, {"private": "a"})
    generator = {"name": "c", "files": ["../../private"], "literals": ["SHELL=/bin/sh"]}
    (message,) = messages(built(tmp_path / "own", {"configMapGenerator": [generator]}).unrendered)
    assert message.endswith("/private, which is outside the repository")


@pytest.mark.parametrize(
    ("url", "version", "expected"),
    [
        ("oci://r.example/web", "sha256:ab", ("web@sha256:ab", "")),
        ("oci://r.example/web@sha256:ab", "", ("web@sha256:ab", "")),
        ("oci://r.example/web", "1.0.0_b", ("web", "1.0.0+b")),
    ],
)
def test_the_chart_of_a_digest_or_a_tag(url, version, expected):
    assert oci_chart(url, version) == ChartReference("oci://r.example", *expected)


@pytest.mark.parametrize(
    ("ref", "revision"),
    [({}, "master"), ({"branch": "a", "tag": "b"}, "b"), ({"semver": "1.x", "tag": "b"}, None)],
)
def test_the_revision_of_another_repository(tmp_path, monkeypatch, ref, revision):
    def cloned(self, url, revision):
        files = {"web/a.yaml": deployment(name=revision, hook=1)}
        return self._downloads.folder(url, lambda folder: write(folder, files))

    monkeypatch.setattr(Repositories, "_cloned", cloned)
    spec = {"url": "https://git.example/other", "ref": ref}
    source = obj("GitRepository", spec, name="flux-system", api="source.toolkit.fluxcd.io/v1")
    loaded = loaded_from(tmp_path, {"a.yaml": [source, kustomization("web")]})
    expected = ([f"/{revision} 1"], 0) if revision else ([], 1)
    assert (sleeps(loaded), len(loaded.unrendered)) == expected


def test_a_file_of_a_kustomization_that_is_not_utf_8_stops_no_release(tmp_path):
    generator = "configMapGenerator: [{name: old, files: [old.yaml]}]"
    files = {
        **chart("charts/web"),
        "apps/kustomization.yaml": f"resources: [shop.yaml]\n{generator}\n",
        "apps/shop.yaml": helm_release(),
    }
    need_programs("helm", "kustomize")
    (tmp_path / "apps").mkdir()
    (tmp_path / "apps/old.yaml").write_bytes(b"name: caf\xe9\n")
    loaded = loaded_from(tmp_path, files)
    assert not loaded.problems
    assert [each.release.name for each in loaded.manifests if each.release] == ["shop"]


@pytest.mark.parametrize("config", ["main/.git/config", "main/.git/worktrees/w/config"])
def test_a_worktree_or_a_submodule_is_not_taken_for_another_repository(tmp_path, config):
    git = tmp_path / "main/.git/worktrees/w"
    git.mkdir(parents=True)
    if "worktrees" not in config:
        (git / "commondir").write_text("../..\n")
    (tmp_path / config).write_text("[remote]\n\turl = https://git.invalid/us/shop.git\n")
    top = tmp_path / "w"
    (top / "deploy").mkdir(parents=True)
    (top / ".git").write_text("gitdir: ../main/.git/worktrees/w\n")
    repositories = Repositories([top], Downloads(is_allowed=False))
    own = repositories.root_of("https://git.invalid/us/shop", "", "deploy", top / "app.yaml")
    assert own.resolve() == top.resolve()
    with pytest.raises(NotRenderedError, match="another repository"):
        repositories.root_of("https://git.invalid/them/cart", "", "deploy", top / "app.yaml")


def test_only_the_flags_that_set_values_are_among_a_releases_values(tmp_path):
    flags = (
        "--set=a.b=1",
        "--set-string=c=2",
        "--api-versions=x.io/v1",
        "--skip-schema-validation",
    )
    values = chart_contents.values_of(Release(tmp_path, set_flags=flags))
    assert values == {"a": {"b": "1"}, "c": "2"}


def test_a_program_that_cannot_be_started_is_a_plain_error(tmp_path):
    program = tmp_path / "helm"
    program.write_bytes(b"\0")
    program.chmod(0o700)
    with pytest.raises(LameduckError, match="template` failed: "):
        output_of([str(program), "template"])
