"""Fix a repository's Dockerfiles and start scripts, and prove that by checking again."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from lameduck.check.fault import Fault
from lameduck.check.fixer import Key, caused_faults, errors_and_warnings, key_of
from lameduck.check.runner import RuleResults, RuleRunner
from lameduck.images.repository import RepositoryImages
from lameduck.images.repository_files import LineEdit
from lameduck.manifests.drafts import Drafts
from lameduck.manifests.edits import CannotEditError
from lameduck.manifests.fields import Field, Manifest, ShapeError
from lameduck.manifests.loading import Manifests
from lameduck.workload.template import templates_in

_MOST_ROUNDS = 8


class ImageFixer(Struct):
    """Fixes Dockerfiles and their scripts in memory, and undoes any edit that fails a new check.

    Give it the `results` that `runner` found in `manifests`. `run` then puts the edited files in
    `drafts`, and replaces `runner` and `results` with ones that take the edits into account.
    """

    images: RepositoryImages
    manifests: Manifests
    drafts: Drafts
    runner: RuleRunner
    results: RuleResults
    applied: list[Fault] = []
    """These faults are cured. One that needs an edit of its manifest too is not among them."""
    refused: dict[Key, str] = {}
    """Why each fix that was tried and not made failed, such as `it would cause grace-zero`.

    Each key is `key_of(fault)`, which identifies a fault across edits.
    """

    def run(self, is_wanted: Callable[[Fault], bool]) -> None:
        """Edit Dockerfiles and scripts in memory, to fix the faults that `is_wanted` accepts.

        The edits go into `self.drafts`. The rules are then run again, and any fault that had been
        hidden behind a fixed one is tried too. Only errors and warnings are fixed.
        """
        for _ in range(_MOST_ROUNDS):
            faults = [
                fault
                for fault in errors_and_warnings(self.results)
                if _edits_of(fault) and is_wanted(fault) and key_of(fault) not in self.refused
            ]
            if not faults:
                return
            before = dict(self.drafts.edited)
            if refused := self._draft(faults) or self._prove(faults):
                self.drafts.edited = before
                self.refused |= refused

    def _draft(self, faults: Sequence[Fault]) -> dict[Key, str]:
        """Make the faults' edits, and return the reason for each fix that cannot be made."""
        by_line: dict[tuple[Path, int], list[tuple[LineEdit, Fault]]] = defaultdict(list)
        for fault in faults:
            for edit in _edits_of(fault):
                by_line[Path(edit.file).resolve(), edit.line].append((edit, fault))
        refused: dict[Key, str] = {}
        # The last lines come first, since an edit may add a line.
        for (file, line), wanted in sorted(by_line.items(), reverse=True):
            edit = wanted[0][0]
            try:
                if any(other.new != edit.new for other, _ in wanted):
                    raise CannotEditError(f"two containers need other edits of {edit.file}:{line}")
                self.drafts.replace_lines(file, line, edit.old, edit.new)
            except CannotEditError as error:
                refused |= {key_of(fault): str(error) for _, fault in wanted}
        return refused

    def _prove(self, faults: Sequence[Fault]) -> dict[Key, str]:
        """Check again with the drafts, and return the reason for each fix that is wrong."""
        texts = {path: change.new.text for path, change in self.drafts.edited.items()}
        cluster = replace(self.runner.cluster, images=self.images.with_edits(texts).image)
        runner = replace(self.runner, cluster=cluster)
        results = runner.run(self.manifests)
        left = {key_of(fault): fault for fault in errors_and_warnings(results)}
        refused = {
            key_of(fault): f"the edit did not cure {fault.rule.id}"
            for fault in faults
            if (same := left.get(key_of(fault))) and not _is_left_to_manifest(fault, same)
        }
        harms = [
            (_images_of(each), f"it would cause {each.rule.id} in {each.manifest}")
            for each in caused_faults(self.results, results)
        ]
        for images, reason in (*harms, *self._other_programs_signalled(runner, faults)):
            files = {cluster.images(image).dockerfile for image in images}
            culprits = [
                fault
                for fault in faults
                if any(cluster.images(each).dockerfile in files for each in _images_of(fault))
            ]
            # A script or a base image may be shared with a Dockerfile that has no fault.
            refused = dict.fromkeys(map(key_of, culprits or faults), reason) | refused
        if not refused:
            self.runner, self.results = runner, results
            self.applied += (fault for fault in faults if key_of(fault) not in left)
        return refused

    def _other_programs_signalled(
        self, runner: RuleRunner, faults: Sequence[Fault]
    ) -> Iterator[tuple[set[str], str]]:
        """Yield the image of each other command whose stop signal would change, and the reason.

        A signal on which a server drains, such as SIGQUIT, kills most other programs at once.
        """
        fixed = {(fault.manifest, fault.container) for fault in faults}
        for manifest in (each for found in self.manifests.values() for each in found):
            for at in _containers_in(manifest):
                image, name = str(at["image"].value), at["name"].value
                if (at["command"] or at["args"]) and (manifest, name) not in fixed:
                    old, new = (each.cluster.images(image) for each in (self.runner, runner))
                    if old.stop_signal != new.stop_signal:
                        yield {image}, f"{manifest} runs another command in the same image"


def _edits_of(fault: Fault) -> tuple[LineEdit, ...]:
    return fault.fix.files if fault.fix else ()


def _is_left_to_manifest(before: Fault, after: Fault) -> bool:
    """Return whether a fix edits a manifest too, and only that part of it is still needed."""
    return bool(before.fix and before.fix.edits and after.fix and not after.fix.files)


def _images_of(fault: Fault) -> set[str]:
    """Return the image of a fault's container, or those of its whole pod if it names none."""
    containers = _containers_in(fault.manifest)
    return {
        str(at["image"].value) for at in containers if fault.container in (None, at["name"].value)
    }


def _containers_in(manifest: Manifest) -> list[Field]:
    try:
        specs = [each.spec for each in templates_in(manifest)]
        found = [
            at for spec in specs for key in ("initContainers", "containers") for at in spec[key]
        ]
        return [at for at in found if at["image"].text()]
    except ShapeError:
        return []  # The check has reported it.
