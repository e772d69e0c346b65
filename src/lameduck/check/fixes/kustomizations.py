"""Fix a kustomization in the local base or patch that defines a field, and build it again."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from lameduck.check.fault import Fault
from lameduck.check.fixes.plan import (
    FixPlan,
    WantedChange,
    edited_object,
    stray_changes,
    with_patch,
)
from lameduck.manifests.differences import SourceChange, changed_fields
from lameduck.manifests.discovery import KUSTOMIZATIONS, discover, helm_charts_of, read_config
from lameduck.manifests.drafts import Drafts, YamlPlace, data_at
from lameduck.manifests.edits import CannotEditError, Value
from lameduck.manifests.fields import Manifest
from lameduck.manifests.kustomize import render_kustomization
from lameduck.manifests.kustomize_layers import CONTENT_HASH, NOWHERE, KustomizeTree, Layer
from lameduck.manifests.loading import manifests_of
from lameduck.manifests.nodes import FieldPath
from lameduck.manifests.paths import checkout_of, copy_under, is_downloaded, shown
from lameduck.manifests.releases.release import KustomizeBuild
from lameduck.manifests.releases.values import as_json
from lameduck.manifests.source import Source
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef

_MOST_PROOFS = 3
_NOT_LOCAL = "no local base or patch defines it"


class LayerEdit(Struct, frozen=True):
    """An edit of a kustomize base or patch, which changes one field of a built object.

    `built` is the field's path in the object `manifest`, and `path` is its path in `layer`, the
    piece of a file that is edited. A `value` of None removes the field.
    """

    manifest: Manifest
    built: FieldPath
    layer: Layer
    path: FieldPath
    value: Value | None


def fix_kustomizations(plan: FixPlan, changes: Sequence[WantedChange]) -> None:
    """Edit kustomize bases and patches in memory, so that the built objects' faults are fixed.

    Each of `changes` holds one kustomization's objects before and after the fixes. The edits go
    into `plan.drafts`, the in-memory copies of the user's files. For an object that no edit cures,
    a patch for the user to apply goes into `plan.patches`. To test an edit, every kustomization
    that reads the file is built again, even one that needed no fix.
    """
    if changes:
        _KustomizeFixer(plan, changes).run()


def foreseen_refusal(fault: Fault, tree: KustomizeTree, drafts: Drafts) -> str | None:
    """Return why `--fix` will edit no kustomize file for a fault, without running kustomize.

    `tree` holds the files of the kustomization that built the faulty object. Return None if no
    obstacle is seen, though a real build may still rule the edit out.
    """
    try:
        for edit in fault.fix.edits if fault.fix else ():
            _layer_for(edit.field.manifest, edit.field.path, tree, drafts, {})
    except CannotEditError as error:
        return with_patch(str(error))
    return None


def _layer_for(
    manifest: Manifest,
    path: FieldPath,
    tree: KustomizeTree,
    drafts: Drafts,
    barred: dict[YamlPlace, str],
) -> tuple[Layer, FieldPath]:
    """Return the layer in which to set a built object's field, and the field's path in it.

    That is the last layer to define the field, or else the first to come nearest to it, which is
    usually the base. If that one is not the user's to edit, a later patch is used.
    """
    traced = tree.trace(manifest)
    layers = traced.layers if traced else []
    found = [(layer, *at) for layer in layers if (at := layer.locate(manifest, path))]
    if not found:
        raise CannotEditError(_NOT_LOCAL)
    deepest = max(depth for _, _, depth in found)
    nearest = [index for index, (_, _, depth) in enumerate(found) if depth == deepest]
    reasons = []
    for layer, own, _ in found[nearest[-1 if deepest == len(path) else 0] :]:
        reason = barred.get(layer.place) or _why_not_editable(layer, tree, drafts)
        if data_at(layer.data, own) not in (None, data_at(manifest.data, path)):
            # Writing the built value would replace a variable, such as Flux's `${NAME}`.
            reason = "a variable or a replacement fills it in"
        if not reason:
            return layer, own
        reasons.append(reason)
    raise CannotEditError(reasons[0])


def _why_not_editable(layer: Layer, tree: KustomizeTree, drafts: Drafts) -> str | None:
    file, top = layer.place.file, checkout_of(tree.folder)
    if file == NOWHERE.file:
        return f"a patch in {tree.build.declared_in} sets it"
    reason = drafts.why_not_editable(file)
    if not reason and top and checkout_of(file) != top:
        return f"{shown(file).as_posix()} is in another repository"
    return reason


class _KustomizeFixer:
    """Edits bases and patches, and takes back each edit that a new build shows to be wrong."""

    def __init__(self, plan: FixPlan, changes: Sequence[WantedChange]) -> None:
        self._plan = plan
        self._wanted = {each.change.old: each for each in changes}
        self._trees = {
            source: KustomizeTree(source.build, plan.drafts)
            for source in plan.manifests
            if source.build
        }
        self._barred: dict[YamlPlace, str] = {}
        self._uncured: dict[Source, dict[ObjectRef, str]] = {}
        self._searched: set[Path] = set()

    def run(self) -> None:
        """Add the proved edits to the plan, and a patch for each object that has none."""
        plan, start = self._plan, self._plan.drafts.edited
        for attempt in range(_MOST_PROOFS + 1):
            edits = self._draft(start)
            if attempt == _MOST_PROOFS:
                plan.drafts.edited = start
                for each in edits:
                    self._uncured[each.manifest.document.source][each.manifest.ref] = (
                        "no edit of its base or patches was found that cures it"
                    )
            elif not self._prove(edits):
                continue
            break
        for source, wanted in self._wanted.items():
            plan.print_instead(wanted, self._uncured[source])

    def _draft(self, start: dict[Path, SourceChange]) -> list[LayerEdit]:
        """Make the edits in the plan's drafts, which are first put back to `start`."""
        drafts = self._plan.drafts
        while True:
            drafts.edited = dict(start)
            edits, barred = self._locate(), len(self._barred)
            for edit in _merged(edits):
                try:
                    if edit.layer.is_whole_file:
                        drafts.set_text(edit.layer.place.file, str(edit.value))
                    else:
                        drafts.set_field(edit.layer.place, edit.path, edit.value)
                except CannotEditError as error:
                    self._barred[edit.layer.place] = str(error)
            if len(self._barred) == barred:
                return edits

    def _locate(self) -> list[LayerEdit]:
        edits = []
        for source, wanted in self._wanted.items():
            tree, uncured = self._trees[source], {}
            for old, new in wanted.change.manifests:
                try:
                    edits += [
                        LayerEdit(old, path, *at, value)
                        for path, value in changed_fields(old.data, new.data)
                        for at in [_layer_for(old, path, tree, self._plan.drafts, self._barred)]
                    ]
                except CannotEditError as error:
                    uncured[old.ref] = str(error)
            self._uncured[source] = uncured
        return edits

    def _prove(self, edits: Sequence[LayerEdit]) -> bool:
        """Build each kustomization that the edits reach, and return whether all came out right.

        The layers whose edits did not are barred, so that the next draft leaves them alone.
        """
        files = {edit.layer.place.file for edit in edits}
        self._add_unchecked_users(files)
        reached = [source for source, tree in self._trees.items() if tree.files & files]
        expected = {self._field_in_base(each.manifest, each.built) for each in edits}
        places = {edit.layer.place for edit in edits}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            builds = list(pool.map(self._build_again, reached))
        barred = len(self._barred)
        for source, built in zip(reached, builds, strict=True):
            tree, originals = self._trees[source], self._plan.manifests[source]
            objections = {each.ref: "kustomize refuses the edit" for each in originals}
            if built:
                objections = self._objections(source, built, expected)
            for manifest in (each for each in originals if each.ref in objections):
                traced = tree.trace(manifest)
                own = places & {layer.place for layer in (traced.layers if traced else ())}
                # An object that has no edited layer was changed through some other object.
                blamed = own or {place for place in places if place.file in tree.files}
                reason = f"{objections[manifest.ref]} in {source.name}"
                self._barred |= dict.fromkeys(blamed, reason)
        return len(self._barred) == barred

    def _objections(
        self, source: Source, built: Source, expected: set[object]
    ) -> dict[ObjectRef, str]:
        originals, manifests = self._plan.manifests[source], manifests_of(built)[0]
        wanted = self._wanted.get(source)
        faults = [
            fault
            for fault in (wanted.faults if wanted else ())
            if edited_object(fault) not in self._uncured[source]
        ]
        objections = self._plan.objections(source, {built: manifests}, faults)
        strays = stray_changes(
            originals, manifests, lambda *field: self._field_in_base(*field) in expected
        )
        for manifest in (originals[index] for index, _ in strays):
            objections[manifest.ref] = f"the edit would also change other fields of {manifest}"
        return objections

    def _field_in_base(self, manifest: Manifest, path: FieldPath) -> object:
        """Return a key for a built object's field that is the same in every overlay of its base."""
        traced = self._trees[manifest.document.source].trace(manifest)
        name = traced.metadata.names[0] if traced else manifest.ref.name
        return manifest.kind, name, tuple(key for key in path if isinstance(key, str))

    def _add_unchecked_users(self, files: set[Path]) -> None:
        """Build the repository's other kustomizations that read these files, to prove them too."""
        plan, known = self._plan, {tree.folder for tree in self._trees.values()}
        known = {folder for folder in known if not is_downloaded(folder)}
        if not files:
            return
        common = Path(os.path.commonpath([*known, *(file.parent for file in files)]))
        top = checkout_of(common) or common
        if top in self._searched or top == top.parent:
            return
        self._searched.add(top)
        wanting = [self._trees[source] for source in self._wanted]
        for path in discover([top], lambda path: False).kustomizations:
            if path.parent.resolve() in known:
                continue
            tree = KustomizeTree(KustomizeBuild(shown(path)), plan.drafts)
            if any(tree.files & each.files for each in wanting):
                try:
                    source = render_kustomization(tree.build)
                except LameduckError:
                    continue  # It did not build before the edit either.
                plan.manifests = {**plan.manifests, source: manifests_of(source)[0]}
                self._trees[source] = tree

    def _build_again(self, source: Source) -> Source | None:
        """Build a kustomization in a copy that has the drafted edits. Return None if that fails."""
        with tempfile.TemporaryDirectory(prefix="lameduck-") as folder:
            try:
                copy = _copied(self._trees[source], self._plan.drafts, Path(folder))
                text = render_kustomization(copy).text
            except (OSError, LameduckError):
                return None
        return _with_old_hashes(replace(source, text=text), self._plan.manifests[source])


def _copied(tree: KustomizeTree, drafts: Drafts, top: Path) -> KustomizeBuild:
    """Copy a build's files into `top` with their edits, and return the build of that copy."""
    copy_of = partial(copy_under, top)
    for file in (each for each in tree.files if each.name in KUSTOMIZATIONS):
        for chart in filter(Path.is_dir, helm_charts_of(file, read_config(file))):
            copy = copy_of(chart.resolve())
            shutil.copytree(chart, copy, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for file in tree.files:
        change = drafts.edited.get(file)
        copy_of(file).write_bytes(change.new.encoded() if change else file.read_bytes())
    for link, real in sorted(tree.links.items()):
        if not os.path.lexists(copy_of(link)):
            copy_of(link).symlink_to(copy_of(real))
    build, overrides = tree.build, tree.drafted_overrides()
    patches = overrides.get("patches")
    for patch in patches if isinstance(patches, list) else ():
        if isinstance(patch, dict) and patch.get("path"):
            patch["path"] = str(copy_of(tree.folder / str(patch["path"])))
    return replace(
        build,
        path=copy_of(tree.folder if build.path.is_dir() else tree.folder / build.path.name),
        components=tuple(copy_of(each.resolve()) for each in build.components),
        overrides=as_json(overrides) if overrides else "",
    )


def _merged(edits: Iterable[LayerEdit]) -> list[LayerEdit]:
    """Return one edit for each field of a base. Where overlays differ, the larger number wins."""
    by_field = defaultdict(list)
    for edit in edits:
        by_field[edit.layer.place, edit.path].append(edit)
    return [
        max(same, key=lambda edit: edit.value if isinstance(edit.value, int) else 0)
        for same in by_field.values()
    ]


def _with_old_hashes(built: Source, originals: Sequence[Manifest]) -> Source:
    """Return a new build with the names that its generated ConfigMaps had before the edit."""
    names = {
        CONTENT_HASH.sub("", each.ref.name): each.ref.name
        for each in originals
        if each.kind == "ConfigMap" and CONTENT_HASH.search(each.ref.name)
    }
    text = built.text
    for each in manifests_of(built)[0] if names else ():
        old_name = names.get(CONTENT_HASH.sub("", each.ref.name))
        if old_name and each.kind == "ConfigMap" and CONTENT_HASH.search(each.ref.name):
            text = text.replace(each.ref.name, old_name)
    return replace(built, text=text)
