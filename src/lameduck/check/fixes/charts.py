"""Fix the objects of a Helm chart through its values, and prove that by rendering it again."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from lameduck.check.fault import Fault
from lameduck.check.fixer import key_of
from lameduck.check.fixes.plan import (
    FixPlan,
    WantedChange,
    edited_object,
    stray_changes,
    with_patch,
)
from lameduck.check.fixes.values_files import Settings, ValuesEditor, why_none_is_editable
from lameduck.check.request import CheckRequest
from lameduck.manifests import chart_values
from lameduck.manifests.chart_values import (
    ChartValue,
    ValuePath,
    may_be_settable,
    setting_name,
)
from lameduck.manifests.differences import changed_fields
from lameduck.manifests.drafts import Drafts
from lameduck.manifests.edits import CannotEditError, Value
from lameduck.manifests.fields import Manifest
from lameduck.manifests.helm import render_release
from lameduck.manifests.loading import manifests_of
from lameduck.manifests.nodes import FieldPath
from lameduck.manifests.paths import is_downloaded
from lameduck.manifests.releases.release import Release
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.model.redaction import redact_code, redact_words
from lameduck.model.words import listing
from lameduck.workload.patches import Patch

_MOST_PROOFS = 2

Fields = dict[tuple[Manifest, FieldPath], Value | None]


class ProvedValues(Struct):
    """The Helm values that cure the faults of one release, as a trial render has shown.

    `wanted` holds the faults, and the rendered objects as they should become. `settings` maps the
    path of each value, such as `("web", "gracePeriod")`, to its new value, or to None if it must be
    removed. `uncured` says, for each object that no values could fix, why not.
    """

    wanted: WantedChange
    release: Release
    settings: Settings = {}
    uncured: dict[ObjectRef, str] = {}


def fix_charts(plan: FixPlan, changes: Sequence[WantedChange]) -> None:
    """Edit Helm values in memory, so that each release renders its objects with their faults fixed.

    Each of `changes` holds one release's objects before and after the fixes. The edits go into
    `plan.drafts`, the in-memory copies of the user's files. If no file can take the new values,
    they go into `plan.patches`, for the user to apply. An object that no values can fix gets a
    patch there too.
    """
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        proved = list(pool.map(lambda wanted: _find_values(plan, wanted), changes))
    settings = {each.wanted.change.old: each.settings for each in proved}
    editor = ValuesEditor(plan.request, plan.drafts, plan.manifests, settings)
    for each in proved:
        plan.print_instead(each.wanted, each.uncured)
        try:
            if each.settings:
                editor.edit(each.wanted.change.old)
        except CannotEditError as error:
            _print_values(plan, each, str(error))


def foreseen_refusal(
    fault: Fault, release: Release, request: CheckRequest, drafts: Drafts
) -> str | None:
    """Return why `--fix` will edit no Helm values file for a fault, without running Helm.

    For example, the chart may have no value for the field. Return None if no obstacle is seen,
    though a real render may still rule the edit out.
    """
    edits = fault.fix.edits if fault.fix else ()
    names = {setting_name(edit.field.path): edit.field.manifest for edit in edits}
    lacking = [name for name, at in names.items() if not may_be_settable(release, at, name)]
    if lacking:
        return with_patch(_no_value_for(release, lacking, has_others=len(lacking) < len(names)))
    reason = why_none_is_editable(release, request, drafts)
    return _with_values(reason) if reason else None


def _find_values(plan: FixPlan, wanted: WantedChange) -> ProvedValues:
    source, pairs = wanted.change.old, wanted.change.manifests
    assert source.release
    result, originals = ProvedValues(wanted, source.release), [old for old, _ in pairs]
    fields = _wanted_fields(wanted)
    values = chart_values.values_that_set(source.release, originals, fields)
    for _ in range(_MOST_PROOFS):
        settings, used = _choose(
            source.release, values, fields, result.uncured, partly=plan.request.unsafe_fixes
        )
        if not settings:
            return result
        objections = _prove(plan, result, settings, used)
        if not objections:
            return replace(result, settings=settings)
        remaining = {manifest.ref for manifest, _ in fields} - result.uncured.keys()
        # An objection to an object that was to stay as it is counts against the whole edit.
        general = next((why for ref, why in objections.items() if ref not in remaining), None)
        result.uncured |= dict.fromkeys(remaining, general) if general else objections
    for manifest, _ in fields:
        result.uncured.setdefault(manifest.ref, "no values were found that cure it")
    return result


def _wanted_fields(wanted: WantedChange) -> Fields:
    """Return the new value of each rendered field that the fixes would change."""
    return {
        (old, path): value
        for old, new in wanted.change.manifests
        for path, value in changed_fields(old.data, new.data)
    }


def _choose(
    release: Release,
    values: Sequence[ChartValue],
    fields: Fields,
    uncured: dict[ObjectRef, str],
    *,
    partly: bool,
) -> tuple[Settings, list[ChartValue]]:
    """Return the settings that give the fields their new values, and the chart's values in them.

    An object for whose fields the chart has no values is added to `uncured`. With `partly`, one
    value for an object is enough.
    """
    while True:
        wanted = {field: new for field, new in fields.items() if field[0].ref not in uncured}
        # A value that also sets some field that needs no change is of no use.
        usable = [v for v in values if all(any(_holds(s, f) for f in wanted) for s in v.sets)]
        settings: Settings = {}
        used, lacking, served = [], defaultdict(set), set()
        for field, new in wanted.items():
            found = ((v, at) for v in usable for at in v.sets if _holds(at, field))
            if not (match := next(found, None)):
                lacking[field[0].ref].add(setting_name(field[1]))
                continue
            used.append(match[0])
            served.add(field[0].ref)
            for path, value in _setting(match[0], field[1][len(match[1][1]) :], new):
                other = settings.get(path)
                # Where objects share a value, such as a grace period, the larger number serves all.
                if not (isinstance(value, int) and isinstance(other, int) and other > value):
                    settings[path] = value
        dropped = {
            ref: _no_value_for(release, sorted(names), has_others=ref in served)
            for ref, names in lacking.items()
            if not (partly and ref in served)
        }
        if not dropped:
            return settings, used
        uncured |= dropped


def _holds(outer: tuple[Manifest, FieldPath], inner: tuple[Manifest, FieldPath]) -> bool:
    return outer[0] is inner[0] and inner[1][: len(outer[1])] == outer[1]


def _setting(
    value: ChartValue, below: FieldPath, new: Value | None
) -> Iterator[tuple[ValuePath, Value | None]]:
    """Yield the setting that gives the field at `below`, inside a chart's value, a new value."""
    if not value.is_sleep:
        # Templates test for an empty value, and a values file documents its keys by having them.
        yield (*value.path, *map(str, below)), "" if new is None and not below else new
    elif isinstance(new, int):
        yield value.path, new
    elif isinstance(new, list) and new[-1].isdecimal():
        yield value.path, int(new[-1])


def _prove(
    plan: FixPlan, proved: ProvedValues, settings: Settings, used: Sequence[ChartValue]
) -> dict[ObjectRef, str]:
    """Render a release with the settings, and return what speaks against each object's edit."""
    change, release = proved.wanted.change, proved.release
    originals = [old for old, _ in change.manifests]
    hooks = (field for value in used if value.is_sleep for field in value.sets)
    expected = {*_wanted_fields(proved.wanted), *hooks}

    def is_expected(manifest: Manifest, path: FieldPath) -> bool:
        return any(_holds(each, (manifest, path)) for each in expected)

    try:
        text = render_release(release.with_values(chart_values.as_values_file(settings))).text
        manifests = manifests_of(rendered := replace(change.old, text=text))[0]
        if strays := stray_changes(originals, manifests, is_expected):
            # Random names and certificates differ at every render.
            unedited = manifests_of(render_release(release))[0]
            strays -= stray_changes(originals, unedited, is_expected)
    except LameduckError:
        return {ObjectRef("", "", ""): "the chart refuses the values that would cure it"}
    faults = (f for f in proved.wanted.faults if edited_object(f) not in proved.uncured)
    objections = plan.objections(change.old, {rendered: manifests}, faults)
    for manifest in (originals[index] for index, _ in sorted(strays, key=lambda pair: pair[0])):
        objections[manifest.ref] = f"the values that cure it change more than that in {manifest}"
    return objections


def _print_values(plan: FixPlan, proved: ProvedValues, reason: str) -> None:
    release = proved.release
    last = release.values[-1].file if release.values else None
    file = last.as_posix() if last else release.declared_in or "a values file"
    if is_downloaded(Path(file)):
        file = f"{Path(file).name} in its own repository"
    shown = {path: _redacted(value) for path, value in proved.settings.items()}
    environment = f" in {release.environment}" if release.environment else ""
    target = f"release {release.name}{environment}" if release.declared_in else release.chart.name
    plan.patches.append(Patch(target, file, chart_values.as_values_file(shown), is_values=True))
    for fault in proved.wanted.faults:
        plan.refused.setdefault(key_of(fault), _with_values(reason))


def _redacted(value: Value | None) -> Value | None:
    if isinstance(value, list):
        return redact_words(value)
    return redact_code(value) if isinstance(value, str) else value


def _no_value_for(release: Release, names: Sequence[str], *, has_others: bool) -> str:
    rest = " (`--unsafe-fixes` tries the rest of the fix)" if has_others else ""
    fields = listing(names, "or")
    if release.set_flags:
        return f"its {fields} is set by --set or a parameter, or by no value of the chart{rest}"
    return f"the chart has no value for its {fields}{rest}"


def _with_values(reason: str) -> str:
    return f"{reason}, so `--diff` prints the values instead"
