"""Read saved results of `rehearse --format json`, and match each to the workload that it is of."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path

import msgspec
from msgspec import Struct

from lameduck.model.actions import shown_hook
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Finding, ObjectRef, Severity, Verdict
from lameduck.model.kinds import spelled_out
from lameduck.model.redaction import shown_command
from lameduck.model.words import listing
from lameduck.report.changes import match_of_pod
from lameduck.report.checked import CheckedWorkload
from lameduck.report.result import SpecMatch
from lameduck.workload.profile import WorkloadProfile
from lameduck.workload.revisions import Revision

_HOW_TO_NAME = "Name its workload, as in `--rehearsal NAMESPACE/deploy/NAME=FILE`"


class _SavedContainer(Struct, frozen=True):
    name: str
    command: str = ""
    hook: dict[str, object] | None = None
    pre_stop: str | msgspec.UnsetType | None = msgspec.UNSET
    image: str | None = None


class _SavedPod(Struct, frozen=True):
    name: str


class _SavedCluster(Struct, frozen=True):
    context: str
    trigger: str
    pods: tuple[_SavedPod, ...] = ()


class _SavedTraffic(Struct, frozen=True):
    routing_delay: float = 0


class SavedResult(Struct, frozen=True):
    """The fields of `rehearse --format json` that a report reads.

    A result of release 0.1.0 has no `summary` or `at`, and its containers no `pre_stop` or `image`.
    """

    verdict: Verdict
    findings: tuple[Finding, ...]
    loss_observed: bool
    """Whether the rehearsal could have detected lost work, whether or not any was lost."""
    grace_seconds: float
    containers: tuple[_SavedContainer, ...]
    workload: ObjectRef | None = None
    """The workload or image that was rehearsed, or None for a local command."""
    cluster: _SavedCluster | None = None
    """The cluster in which real pods were stopped, or None if the rehearsal ran on one machine."""
    traffic: _SavedTraffic | None = None
    reasons: tuple[str, ...] = ()
    summary: str | None = None
    at: datetime | None = None
    """When the rehearsal was run."""

    @property
    def outcome(self) -> str:
        """A sentence on how the rehearsal ended."""
        errors = (each.message for each in self.findings if each.severity is Severity.ERROR)
        clean = "Nothing was lost" if self.loss_observed else "It stopped in time"
        return f"{(self.summary or next(chain(errors, self.reasons), clean)).rstrip('.')}."

    @property
    def tested_routing(self) -> bool:
        """Whether new requests went on arriving after the stop began, as they do in a cluster."""
        return self.traffic is not None and bool(self.cluster or self.traffic.routing_delay)


class _SavedEntry(Struct, frozen=True):
    name: str
    report: SavedResult | None = None


class _SavedSuite(Struct, frozen=True):
    rehearsals: tuple[_SavedEntry, ...] | None = None


class SavedRehearsal(Struct, frozen=True):
    """The JSON result of one `lameduck rehearse`, with the file that it was read from."""

    file: str
    result: SavedResult
    at: float
    """The Unix time of the rehearsal or, if the result has none, of its file's last change."""
    named: ObjectRef | None
    """The workload in `--rehearsal [NAMESPACE/]KIND/NAME=PATH`, or None if only a path was given.

    Its namespace is empty if the user gave none.
    """


def read_saved(arguments: Sequence[str]) -> tuple[list[SavedRehearsal], list[str]]:
    """Read the saved rehearsals that `--rehearsal [[NAMESPACE/]KIND/NAME=]PATH` arguments name.

    A PATH is a file that `rehearse --format json` wrote, or a folder that is searched for `*.json`.
    Return the rehearsals, and a warning for each folder with no JSON file and each file in a folder
    that is not such a result.

    Raise `OSError` if a file is missing or unreadable. Raise `LameduckError` if a PATH is itself a
    file of some other kind, or if one workload is named for a file with several rehearsals.
    """
    saved: list[SavedRehearsal] = []
    skipped = []
    for argument in arguments:
        named, path = _parse(argument)
        files = sorted(path.rglob("*.json")) if path.is_dir() else [path]
        if not files:
            skipped.append(f"The folder {path} holds no saved rehearsal.")
        for file in files:
            try:
                saved += _results_in(file, named)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                problem = f"{file} is not a result of `lameduck rehearse --format json`"
                if file == path:
                    raise LameduckError(f"{problem}: {error}") from None
                skipped.append(f"{problem}, and was skipped.")
    return saved, skipped


def _parse(argument: str) -> tuple[ObjectRef | None, Path]:
    reference, equals, path = argument.partition("=")
    if not equals or Path(argument).exists():
        return None, Path(argument)
    steps = reference.split("/")
    if len(steps) not in (2, 3) or not all(steps) or not path:
        raise LameduckError(f"{argument!r} is neither a file nor [NAMESPACE/]KIND/NAME=FILE")
    kind, _, name = spelled_out("/".join(steps[-2:])).partition("/")
    return ObjectRef(kind, "".join(steps[:-2]), name), Path(path)


def _results_in(file: Path, named: ObjectRef | None) -> Iterator[SavedRehearsal]:
    data, changed_at = file.read_bytes(), file.stat().st_mtime
    entries = msgspec.json.decode(data, type=_SavedSuite).rehearsals
    if entries is None:
        results = {str(file): msgspec.json.decode(data, type=SavedResult)}
    else:
        results = {f"{file} ({each.name})": each.report for each in entries if each.report}
    if named and len(results) > 1:
        raise LameduckError(f"{file} holds several rehearsals, so it cannot all be of {named}")
    for name, result in results.items():
        yield SavedRehearsal(
            name, result, result.at.timestamp() if result.at else changed_at, named
        )


def match_to_workloads(
    saved: Sequence[SavedRehearsal],
    workloads: Sequence[ObjectRef],
    context: str,
    namespace: str | None,
) -> tuple[dict[ObjectRef, list[SavedRehearsal]], list[str]]:
    """Work out which of the `workloads` each saved rehearsal tested.

    Return the rehearsals by workload, newest first, and a sentence for each rehearsal that could
    not be matched, which says why. `context` is the report's kubeconfig context, and `namespace`
    its namespace, or None for all. A rehearsal from another namespace is silently left out.
    """
    by_name = defaultdict(list)
    for each in workloads:
        by_name[each.kind, each.name].append(each)
    matched, unmatched = defaultdict(list), []
    for rehearsal in sorted(saved, key=lambda each: -each.at):
        ref, cluster = rehearsal.named or rehearsal.result.workload, rehearsal.result.cluster
        if ref and namespace and ref.namespace not in ("", namespace):
            continue
        alike = by_name.get((ref.kind, ref.name), []) if ref else []
        found = [each for each in alike if ref and ref.namespace in ("", each.namespace)]
        if not ref or ref.kind == "Image":
            reason = f"it is of {'an image' if ref else 'a local command'}. {_HOW_TO_NAME}"
        elif cluster and cluster.context != context and not rehearsal.named:
            reason = f"it was made in another context, {cluster.context!r}. {_HOW_TO_NAME}"
        elif not found:
            where = f" in namespace {ref.namespace}" if ref.namespace else ""
            reason = f"there is no {ref}{where}"
        elif len(found) > 1:
            places = listing(sorted(each.namespace for each in found))
            reason = f"it names no namespace, and {places} each have a {ref}. {_HOW_TO_NAME}"
        else:
            matched[found[0]].append(rehearsal)
            continue
        unmatched.append(f"The rehearsal {rehearsal.file} was not used, because {reason}.")
    return dict(matched), unmatched


def match_of_rehearsal(
    rehearsal: SavedRehearsal,
    workload: CheckedWorkload,
    revisions: Sequence[Revision],
    context: str,
) -> SpecMatch:
    """Return whether a saved rehearsal tested the spec that the workload has today.

    `revisions` are the versions of the workload's pod template, with the current one last, or none
    if they are unknown. `context` is the report's kubeconfig context. If the rehearsal stopped real
    pods in that context, their names can show which revision they had.
    """
    result, profile = rehearsal.result, workload.profile
    if not profile:
        return SpecMatch.UNSURE
    if _has_other_settings(result, profile):
        return SpecMatch.OTHER_SETTINGS
    if images := {each.name: each.image for each in result.containers if each.image}:
        has_manifest = result.workload is not None and result.workload.kind != "Image"
        is_same = images.items() <= profile.images.items()
        is_same = is_same if has_manifest else {*images.values()} <= {*profile.images.values()}
        return SpecMatch.SAME if is_same else SpecMatch.OTHER_RELEASE
    if not revisions:
        # A pod's own spec cannot change, and other kinds keep no revision to compare with.
        return SpecMatch.SAME if result.at and workload.ref.kind == "Pod" else SpecMatch.UNSURE
    if (cluster := result.cluster) and cluster.pods and cluster.context == context:
        is_rollout = cluster.trigger == "rollout"
        return match_of_pod(cluster.pods[0].name, rehearsal.at, revisions, is_rollout=is_rollout)
    # Nothing in the result names an image, so only the time can show that the image has changed.
    before = [each for each in revisions if each.began_at <= rehearsal.at][-1:]
    is_same = bool(before) and before[0].whole == revisions[-1].whole
    return SpecMatch.SAME if is_same else SpecMatch.OTHER_RELEASE


def _has_other_settings(result: SavedResult, profile: WorkloadProfile) -> bool:
    if result.grace_seconds != profile.grace:
        return True
    live = {each.name: each for each in profile.containers}
    if result.workload is None or result.workload.kind == "Image":
        # Its one container has no name or command in common with the workload's.
        hooks = {shown_hook(each.pre_stop) for each in live.values() if not each.sidecar}
        return not all(_hook_is_among(each, hooks) for each in result.containers)
    return not all(
        (own := live.get(each.name))
        and each.command == shown_command(own.command)
        and _hook_is_among(each, {shown_hook(own.pre_stop)})
        for each in result.containers
    )


def _hook_is_among(container: _SavedContainer, hooks: set[str | None]) -> bool:
    if container.pre_stop is not msgspec.UNSET:
        return container.pre_stop in hooks
    # An old result says only whether there was a hook.
    return any(hooks) if container.hook else None in hooks
