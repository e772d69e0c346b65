"""Collect what one run of `--diff` or `--fix` will change, print or refuse."""

import re
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from lameduck.check.fault import Fault
from lameduck.check.fixer import Key, caused_faults, errors_and_warnings, key_of
from lameduck.check.request import CheckRequest
from lameduck.check.runner import RuleRunner
from lameduck.manifests.differences import SourceChange, changed_fields
from lameduck.manifests.drafts import Drafts
from lameduck.manifests.fields import Manifest
from lameduck.manifests.loading import Manifests
from lameduck.manifests.nodes import FieldPath
from lameduck.manifests.source import Source
from lameduck.model.findings import ObjectRef
from lameduck.workload.patches import Patch, rendered_patches

# Charts put a hash of their values or of a random password on a pod, so that it restarts.
_CHECKSUM = re.compile("checksum|hash|rollme", re.IGNORECASE)


class WantedChange(Struct, frozen=True):
    """The change that would fix some faults in the output of a chart or a kustomization.

    `change` holds the rendered objects before and after the fixes of `faults`. Edits of the Helm
    values or kustomize files that give this result have yet to be found.
    """

    change: SourceChange
    faults: list[Fault]


class FixPlan(Struct):
    """The edits that `--fix` or `--diff` will make, the patches to print, and the refused fixes."""

    request: CheckRequest
    runner: RuleRunner
    manifests: Manifests
    """These are all the inputs, as they were before any fix."""
    drafts: Drafts
    """The user's files with the edits so far, in memory only."""
    applied: list[Fault] = []
    """The faults whose fixes worked on the parsed objects.

    The edits for one are in `drafts`, unless it is also in `refused` because no file can take them.
    """
    refused: dict[Key, str] = {}
    """Why each fix that edits no file does not, such as `it would cause grace-zero`.

    Each key is `key_of(fault)`, which identifies a fault across edits.
    """
    patches: list[Patch] = []
    """The fixes that are printed for the user to apply, since no file can take them."""

    def print_instead(self, wanted: WantedChange, reasons: dict[ObjectRef, str]) -> None:
        """Offer patches for the user to apply, for the objects whose fixes no file can take.

        `wanted` holds one chart's or kustomization's objects before and after their fixes.
        `reasons` names some of those objects, and says why no file can be edited for each. Their
        patches are added to `self.patches`, and their faults to `self.refused`.
        """
        pairs = [pair for pair in wanted.change.manifests if pair[0].ref in reasons]
        self.patches += rendered_patches(replace(wanted.change, manifests=pairs))
        for fault in wanted.faults:
            if reason := reasons.get(edited_object(fault)):
                self.refused[key_of(fault)] = with_patch(reason)

    def objections(
        self, old: Source, new: Manifests, faults: Iterable[Fault]
    ) -> dict[ObjectRef, str]:
        """Return why an edit of Helm values or kustomize files is no good, for each object.

        `old` is the rendered output before the edit, and `new` holds the objects after it. An
        object is listed if it has a new error or warning, or still has one of the `faults` that the
        edit was to cure. An empty result means that the edit works.
        """
        before, after = self.runner.run({old: self.manifests[old]}), self.runner.run(new)
        left = set(map(key_of, errors_and_warnings(after)))
        found = {
            edited_object(fault): f"the edit did not cure {fault.rule.id}"
            for fault in faults
            if key_of(fault) in left
        }
        for fault in caused_faults(before, after):
            found[fault.manifest.ref] = f"it would cause {fault.rule.id}"
        return found


def edited_object(fault: Fault) -> ObjectRef:
    """Return the object that a fault's fix edits, which may be a ConfigMap and not the workload."""
    return (fault.fix.edits[0].field.manifest if fault.fix else fault.manifest).ref


def with_patch(reason: str) -> str:
    """Return `reason` with the ending ", so `--diff` prints a patch instead".

    `reason` is a clause that says why a fix cannot be written to a file.
    """
    return f"{reason}, so `--diff` prints a patch instead"


def stray_changes(
    old: Sequence[Manifest],
    new: Sequence[Manifest],
    is_expected: Callable[[Manifest, FieldPath], bool],
) -> set[tuple[int, FieldPath]]:
    """Return the fields that changed unexpectedly between two renders of a chart or overlay.

    Each is the object's index in `old` and the field's path. Left out are checksum annotations, and
    the fields for which `is_expected(old_object, path)` is true. If the renders do not have the
    same kinds in the same order, every old object is returned with an empty path.
    """
    if [each.kind for each in old] != [each.kind for each in new]:
        return {(index, ()) for index in range(len(old))}
    return {
        (index, path)
        for index, (before, after) in enumerate(zip(old, new, strict=True))
        for path, _ in changed_fields(before.data, after.data)
        if not is_expected(before, path)
        and not (path[-2:-1] == ("annotations",) and _CHECKSUM.search(str(path[-1])))
    }
