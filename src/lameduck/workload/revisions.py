"""Read the earlier pod templates of live workloads, to tell what has changed since a pod was made.

A Deployment or an Argo Rollout keeps them in its ReplicaSets, and a StatefulSet or a DaemonSet in
its ControllerRevisions. Only hashes of a template are kept, since it holds environment values.
They differ from one process to the next, so they must not be stored.
"""

from collections import defaultdict
from collections.abc import Container
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct

from lameduck.kube import resources
from lameduck.kube.client import Client, decoded
from lameduck.kube.objects import ApiStruct, Meta
from lameduck.kube.resources import Query, Resource
from lameduck.model.annotations import BUSY_GUARD, NODE_SHUTDOWN
from lameduck.model.busy import PROBE_ANNOTATIONS
from lameduck.model.findings import ObjectRef

CONTROLLER_REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions")
REVISIONS_OF = {
    "Deployment": resources.REPLICA_SETS,
    "Rollout": resources.REPLICA_SETS,
    "StatefulSet": CONTROLLER_REVISIONS,
    "DaemonSet": CONTROLLER_REVISIONS,
}
"""For each kind of workload that has revisions, the resource that holds them."""

_NUMBERS = ("deployment.kubernetes.io/revision", "rollout.argoproj.io/revision")
# The API server cuts a generated name's prefix to this length:
# https://github.com/kubernetes/apiserver/blob/master/pkg/storage/names/generate.go
_LONGEST_PREFIX, _RANDOM_SUFFIX = 58, 5


class Revision(Struct, frozen=True, gc=False):
    """One version of a workload's pod template, from a ReplicaSet or a ControllerRevision."""

    number: int
    began_at: float
    """The Unix time at which the workload took this template."""
    pod_prefix: str | None
    """The start of its pods' names, such as `web-5d8f7c9b6-`, or None for a ControllerRevision."""
    stop_settings: int
    """A hash of the grace period, of each container's name, command, arguments and hooks, and of
    the label and annotations that opt in to the busy-pods and node-shutdown guards."""
    whole: int
    """A hash of the whole pod spec and of any checksum annotation. `kubectl rollout restart` does
    not change it."""

    def has_pod(self, name: str) -> bool:
        """Return whether the pod with this name was created from this revision of the pod template.

        It was if its name is the revision's ReplicaSet's name plus a random suffix. The result is
        always False for a StatefulSet or DaemonSet, whose pods' names do not show their revision.
        """
        return name[:-_RANDOM_SUFFIX] == self.pod_prefix


class _StopFieldsOfContainer(ApiStruct, frozen=True):
    name: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    lifecycle: dict[str, Any] | None = None
    restart_policy: str = ""


class _StopFieldsOfPod(ApiStruct, frozen=True):
    termination_grace_period_seconds: int | None = None
    share_process_namespace: bool = False
    containers: tuple[_StopFieldsOfContainer, ...] = ()
    init_containers: tuple[_StopFieldsOfContainer, ...] = ()


class _RawTemplate(ApiStruct, frozen=True):
    metadata: Meta = Meta()
    spec: Raw = Raw(b"{}")


class _TemplateHolder(ApiStruct, frozen=True):
    template: _RawTemplate = _RawTemplate()


class _RevisionData(ApiStruct, frozen=True):
    spec: _TemplateHolder = _TemplateHolder()


class _FieldsWrite(ApiStruct, frozen=True):
    time: datetime | None = None


class _MetaWithWrites(Meta, frozen=True):
    managed_fields: tuple[_FieldsWrite, ...] = ()


class _RevisionObject(ApiStruct, frozen=True):
    """A ReplicaSet, which has `spec`, or a ControllerRevision, which has `data` and `revision`."""

    metadata: _MetaWithWrites
    spec: _TemplateHolder | None = None
    data: Raw = Raw(b"{}")
    revision: int = 0


async def list_revisions(
    client: Client, resource: Resource, namespace: str | None, wanted: Container[ObjectRef]
) -> dict[ObjectRef, list[Revision]]:
    """Return the rollout history of each workload in `wanted`, with its current revision last.

    `resource` is the kind of object to list: ReplicaSets or ControllerRevisions. A `namespace` of
    None means all namespaces. A workload that owns no such object has no entry.
    """
    found = defaultdict(list)
    async for each in client.each(Query(resource, namespace), _RevisionObject):
        meta = each.metadata
        owner = meta.controller
        if owner and (ref := ObjectRef(owner.kind, meta.namespace, owner.name)) in wanted:
            found[ref].append(_revision(each))
    return {ref: sorted(own, key=lambda e: (e.number, e.began_at)) for ref, own in found.items()}


def _revision(found: _RevisionObject) -> Revision:
    meta = found.metadata
    if found.spec:
        template, prefix = found.spec.template, f"{meta.name}-"[:_LONGEST_PREFIX]
        numbers = (meta.annotations.get(key, "") for key in _NUMBERS)
        number = next((int(each) for each in numbers if each.isdecimal()), 0)
        began_at = meta.created_at
    else:
        template, prefix = decoded(found.data, _RevisionData).spec.template, None
        number = found.revision
        # A rollback takes up an old ControllerRevision again, and only renumbers it.
        writes = (each.time.timestamp() for each in meta.managed_fields if each.time)
        began_at = max(writes, default=meta.created_at)
    settings = msgspec.json.encode(decoded(template.spec, _StopFieldsOfPod))
    checksums = sorted(e for e in template.metadata.annotations.items() if "checksum" in e[0])
    whole = hash((bytes(template.spec), *checksums))
    guards = map(template.metadata.annotations.get, (NODE_SHUTDOWN, *PROBE_ANNOTATIONS))
    stop_settings = hash((settings, template.metadata.labels.get(BUSY_GUARD), *guards))
    return Revision(number, began_at, prefix, stop_settings, whole)
