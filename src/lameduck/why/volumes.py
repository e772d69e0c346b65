"""Explain a PersistentVolumeClaim or PersistentVolume that has been deleted and is still there."""

from collections.abc import Sequence

from msgspec import Raw
from msgspec.structs import replace

from lameduck.drain.volumes import VolumeAttachment
from lameduck.kube import resources
from lameduck.kube.client import decoded
from lameduck.kube.objects import ApiStruct, Meta, Object
from lameduck.kube.owners import workload_of
from lameduck.kube.resources import Query
from lameduck.model.durations import span
from lameduck.model.findings import ObjectRef
from lameduck.model.words import listing, some_of
from lameduck.why.cluster_reader import CLAIMS, PODS, VOLUMES, ClusterReader, LivePod
from lameduck.why.explanation import Explanation, State, Step
from lameduck.why.finalizers import (
    CLAIM_PROTECTION,
    OUTLASTS_A_FORCE_DELETE,
    VOLUME_PROTECTION,
    explain_finalizers,
)
from lameduck.why.terminating import explain_terminating

_RETAIN = '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'


class _StorageSpec(ApiStruct, frozen=True):
    volume_name: str = ""
    claim_ref: Meta = Meta()
    persistent_volume_reclaim_policy: str = ""


class _StorageStatus(ApiStruct, frozen=True):
    phase: str = ""
    message: str = ""


class _ClaimOrVolume(Object, frozen=True):
    """A claim or a volume, with the fields that tie one to the other."""

    spec: _StorageSpec = _StorageSpec()
    status: _StorageStatus = _StorageStatus()


class _ClaimSource(ApiStruct, frozen=True):
    claim_name: str = ""


class _MountedVolume(ApiStruct, frozen=True):
    name: str = ""
    persistent_volume_claim: _ClaimSource = _ClaimSource()
    ephemeral: dict[str, object] | None = None


class _MountedVolumes(ApiStruct, frozen=True):
    volumes: tuple[_MountedVolume, ...] = ()


class _PodWithMounts(ApiStruct, frozen=True):
    spec: _MountedVolumes = _MountedVolumes()


async def explain_claim(reader: ClusterReader, raw: bytes) -> list[Explanation]:
    """Explain what delays the deletion of the PersistentVolumeClaim whose JSON is `raw`.

    The claim's explanation comes first. If the claim is deleted but still in use, one follows for
    each Terminating pod that uses it.
    """
    claim = decoded(raw, _ClaimOrVolume)
    meta = claim.metadata
    ref = ObjectRef(resources.CLAIMS.kind, meta.namespace, meta.name)
    pods = await reader.pods_in(meta.namespace)
    users = [each for each in pods if _keeps(each, meta)]
    if not meta.deletion_timestamp or not meta.finalizers:
        return [Explanation(ref, State.RUNNING, _not_deleted(claim), evidence=_on_users(users))]
    is_late = reader.is_stuck(meta.deletion_timestamp.timestamp())
    lead = f"It was deleted {span(reader.now - meta.deletion_timestamp.timestamp())} ago."
    fate, steps = await _fate_of_data(reader, claim.spec.volume_name)
    if CLAIM_PROTECTION not in meta.finalizers or not (users or PODS in reader.forbidden):
        found = explain_finalizers(reader, ref, meta, raw, lead, stuck=is_late)
        return [replace(found, message=found.message + fate, next=(*steps, *found.next))]
    stopping = [e for e in users if e.pod.metadata.deletion_timestamp]
    staying = [e for e in users if not e.pod.metadata.deletion_timestamp]
    delays = [await explain_terminating(reader, each) for each in stopping]
    found = Explanation(
        ref,
        State.IN_USE,
        f"{lead} The finalizer {CLAIM_PROTECTION} keeps it for as long as a pod uses it, and the "
        f"delete cannot be called off.{fate}",
        stuck=any(each.stuck for each in delays) or (is_late and bool(staying)),
        evidence=_on_users(users) or ("Without the right to list pods, none can be named.",),
        next=(*steps, *_steps_to_release(reader, staying)),
        force_delete_risk=f"{OUTLASTS_A_FORCE_DELETE} Removing the finalizer could let the disk be "
        "deleted while a pod still writes to it.",
    )
    return [found, *delays]


async def explain_volume(reader: ClusterReader, raw: bytes) -> list[Explanation]:
    """Explain what delays the deletion of the PersistentVolume whose JSON is `raw`.

    The volume's explanation comes first. If the volume waits for a PersistentVolumeClaim that is
    being deleted too, the explanations for that claim follow.
    """
    volume = decoded(raw, _ClaimOrVolume)
    meta, bound_to = volume.metadata, volume.spec.claim_ref
    ref = ObjectRef(resources.VOLUMES.kind, "", meta.name)
    said = (f"Its status says: {volume.status.message}",) if volume.status.message else ()
    if not meta.deletion_timestamp or not meta.finalizers:
        return [Explanation(ref, State.RUNNING, _not_deleted(volume), evidence=said)]
    is_late = reader.is_stuck(meta.deletion_timestamp.timestamp())
    lead = f"It was deleted {span(reader.now - meta.deletion_timestamp.timestamp())} ago."
    if VOLUME_PROTECTION not in meta.finalizers or volume.status.phase != "Bound":
        found = explain_finalizers(reader, ref, meta, raw, lead, stuck=is_late)
        return [
            replace(found, evidence=(*found.evidence, *said, *await _on_attachments(reader, meta)))
        ]
    path = resources.CLAIMS.path(bound_to.namespace, bound_to.name)
    claim = await reader.read(CLAIMS, reader.client.find(path, Raw))
    of_claim = await explain_claim(reader, bytes(claim)) if claim else []
    is_going = bool(of_claim) and of_claim[0].state is not State.RUNNING
    fate, steps = _fate_of(reader, volume)
    if not is_going:
        purpose = "It goes once its claim is deleted. See what uses the claim before you do that:"
        steps += (
            Step(purpose, reader.kubectl(bound_to.namespace, "describe", "pvc", bound_to.name)),
        )
    found = Explanation(
        ref,
        State.IN_USE,
        f"{lead} The finalizer {VOLUME_PROTECTION} keeps it while the claim {bound_to.name} in "
        f"{bound_to.namespace} is bound to it, and the delete cannot be called off.{fate}",
        stuck=of_claim[0].stuck if is_going else is_late,
        evidence=of_claim[0].evidence if of_claim and not is_going else (),
        next=steps,
        force_delete_risk=f"{OUTLASTS_A_FORCE_DELETE} Removing the finalizer would leave the claim "
        "Lost, so that no new pod could mount its data.",
    )
    return [found, *of_claim] if is_going else [found]


def _keeps(live: LivePod, claim: Meta) -> bool:
    """Return whether a pod keeps a deleted claim, as even a finished one does once it had a node.

    https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/controller/volume/pvcprotection/pvc_protection_controller.go
    """
    pod = live.pod.metadata
    if not live.pod.spec.node_name:
        return False
    is_shut_down = pod.deletion_grace_period_seconds == 0
    may_be_ephemeral = not is_shut_down and bool(
        claim.controller and claim.controller.uid == pod.uid
    )
    return any(
        each.persistent_volume_claim.claim_name == claim.name
        or (may_be_ephemeral and each.ephemeral and f"{pod.name}-{each.name}" == claim.name)
        for each in decoded(live.raw, _PodWithMounts).spec.volumes
    )


def _not_deleted(found: _ClaimOrVolume) -> str:
    return f"It is {found.status.phase or 'Pending'}, and is not being deleted."


def _on_users(users: Sequence[LivePod]) -> tuple[str, ...]:
    names: dict[str, list[str]] = {}
    for pod in (each.pod for each in users):
        state = "finished" if pod.is_finished else "running"
        state = "Terminating" if pod.metadata.deletion_timestamp else state
        names.setdefault(state, []).append(pod.metadata.name)
    return tuple(
        f"It is used by the {state} {'pods' if len(each) > 1 else 'pod'} {some_of(each)}."
        for state, each in names.items()
    )


def _steps_to_release(reader: ClusterReader, staying: Sequence[LivePod]) -> list[Step]:
    steps = []
    if finished := [each.pod.metadata for each in staying if each.pod.is_finished]:
        names = (each.name for each in finished)
        purpose = "A finished pod keeps its claims too. Once you need neither its log nor the data:"
        steps.append(Step(purpose, reader.kubectl(finished[0].namespace, "delete", "pod", *names)))
    running = {str(workload_of(each.pod.metadata)) for each in staying if not each.pod.is_finished}
    if running:
        purpose = (
            f"Copy out any data that you need, and then stop {listing(sorted(running))}. No new "
            "pod can start with a deleted claim, so a restart alone may cause an outage."
        )
        steps.append(Step(purpose))
    return steps


async def _fate_of_data(reader: ClusterReader, name: str) -> tuple[str, tuple[Step, ...]]:
    if not name:
        return "", ()
    request = reader.client.find(resources.VOLUMES.path(name=name), _ClaimOrVolume)
    if volume := await reader.read(VOLUMES, request):
        return _fate_of(reader, volume)
    return f" The data in the volume {name} may be deleted with it.", ()


def _fate_of(reader: ClusterReader, volume: _ClaimOrVolume) -> tuple[str, tuple[Step, ...]]:
    """Return a sentence on what becomes of a volume's data after its claim, and how to keep it."""
    name, policy = volume.metadata.name, volume.spec.persistent_volume_reclaim_policy
    if policy == "Retain":
        return f" The data will stay on its disk, since the reclaim policy of {name} is Retain.", ()
    keep = Step(
        "To keep the data, do this first:", reader.kubectl("", "patch", "pv", name, "-p", _RETAIN)
    )
    fate = (
        f" The data will be DELETED with the claim, since the reclaim policy of {name} is {policy}."
    )
    return fate, (keep,)


async def _on_attachments(reader: ClusterReader, volume: Meta) -> list[str]:
    if not any(each.startswith("external-attacher/") for each in volume.finalizers):
        return []
    attachments = await reader.listed(
        "VolumeAttachments", Query(resources.ATTACHMENTS), VolumeAttachment
    )
    return [
        f"It still has a VolumeAttachment to node {each.spec.node_name}."
        for each in attachments
        if each.spec.source.persistent_volume_name == volume.name
    ]
