"""Decide which findings the user has chosen to ignore, by annotation or in the config file."""

import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from lameduck.manifests.excerpts import template_of
from lameduck.manifests.fields import Field, Manifest, ShapeError
from lameduck.model import annotations
from lameduck.model.rules import RULES

if TYPE_CHECKING:
    from lameduck.check.fault import Fault
    from lameduck.workload.inventory import Inventory

EVERY_RULE = "all"


class AnnotationPolicy(StrEnum):
    """Which `lameduck/ignore` annotations a check obeys: all, those with a reason, or none."""

    ALLOW = "allow"
    REQUIRE_REASON = "require-reason"
    REFUSE = "refuse"


class PathPattern(Struct, frozen=True):
    """A glob pattern for file paths, which is relative to the config file's folder."""

    base: Path
    glob: str

    def matches(self, path: Path) -> bool:
        """Return whether the glob matches this path or a folder above it.

        A single name, such as `vendor` or `vendor/`, matches at any depth, and `./vendor` only in
        `base`. A `*` matches slashes too. No path outside `base` matches.
        """
        real, glob = path.resolve(), self.glob.removeprefix("./").rstrip("/")
        if not real.is_relative_to(self.base):
            return False
        relative = real.relative_to(self.base)
        names = relative.parts if "/" not in self.glob.rstrip("/") else ()
        # `base` itself is left out, since its path is `.`, which a glob such as `.*` would match.
        wholes = (each.as_posix() for each in (relative, *relative.parents) if each.parts)
        return glob == "." or any(fnmatchcase(text, glob) for text in (*names, *wholes))


class Ignore(Struct, frozen=True):
    """An `ignore` entry of the config file.

    It hides a finding if its rule, object, namespace and path all match, and any of these that it
    omits matches everything. `object` is a glob for `Kind/name`, and `namespace` is a glob too.
    """

    rule: str = EVERY_RULE
    object: str = "*"
    namespace: str = "*"
    path: PathPattern | None = None

    def covers(self, fault: "Fault") -> bool:
        """Return whether this `ignore` entry of the config file hides the fault from reports."""
        manifest = fault.manifest
        return (
            self.rule in (EVERY_RULE, fault.rule.id)
            and fnmatchcase(str(manifest).lower(), self.object.lower())
            and fnmatchcase(manifest.namespace, self.namespace)
            and (self.path is None or any(map(self.path.matches, _files_of(fault))))
        )


class IgnoreAnnotation(Struct, frozen=True):
    """One `lameduck/ignore` annotation, and whether a reason is given beside it."""

    rules: list[str]
    """The IDs of the rules to ignore. `all` stands for every rule."""
    has_reason: bool

    def covers(self, fault: "Fault") -> bool:
        """Return whether the annotation asks for the fault to be ignored."""
        return EVERY_RULE in self.rules or fault.rule.id in self.rules

    def refusal(self, policy: AnnotationPolicy) -> str | None:
        """Return a sentence on why the policy does not obey the annotation, or None if it does."""
        if policy is AnnotationPolicy.REFUSE:
            return f"Its {annotations.IGNORE} has no effect: only the config file may ignore it."
        if policy is AnnotationPolicy.REQUIRE_REASON and not self.has_reason:
            return f"Its {annotations.IGNORE} needs a {annotations.IGNORE_REASON} beside it."
        return None


def ignore_annotations(inventory: "Inventory", manifest: Manifest) -> list[IgnoreAnnotation]:
    """Return the `lameduck/ignore` annotations of the object and of its pods.

    One whose value is a placeholder is skipped. Raise `ShapeError` if one names an unknown rule.
    """
    holders = [manifest.root, *(each.at for each in inventory.templates_of(manifest))]
    return [
        IgnoreAnnotation(_rules_in(rules), bool(each[annotations.IGNORE_REASON].text().strip()))
        for each in (holder["metadata"]["annotations"] for holder in holders)
        if (rules := each[annotations.IGNORE]) and not rules.is_placeholder
    ]


def unless_ignored(
    fault: "Fault",
    found: Iterable[IgnoreAnnotation],
    policy: AnnotationPolicy,
    ignores: Iterable[Ignore],
) -> "Fault | None":
    """Return the fault, or None if one of `ignores` or of the annotations in `found` hides it.

    An annotation that `policy` does not obey hides nothing, and the fault's evidence says so.
    """
    refusals = [each.refusal(policy) for each in found if each.covers(fault)]
    if None in refusals or any(ignore.covers(fault) for ignore in ignores):
        return None
    return replace(fault, evidence=(*fault.evidence, *filter(None, refusals[:1])))


def _rules_in(field: Field) -> list[str]:
    rules = re.findall(r"[^\s,]+", field.text())
    for rule in rules:
        if rule != EVERY_RULE and rule not in RULES:
            raise ShapeError(field, f"rule IDs or `{EVERY_RULE}`, and {rule!r} is neither")
    return rules


def _files_of(fault: "Fault") -> Iterator[Path]:
    """Yield the file that a fault's object came from, and any kustomize base or patch at fault."""
    yield Path(template_of(fault.manifest.document))
    if fault.at.manifest.document.source.build:
        from lameduck.manifests.kustomize_origins import excerpt_in_layer  # Start-up time matters.

        if excerpt := excerpt_in_layer(fault.at, fault.offset):
            yield Path(excerpt.file)
