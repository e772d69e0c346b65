"""Make up the objects that might decide a pod's routing verdict, for kinds that cannot be read.

A stop is judged again with each of them. If the result changes, the stop is `unknown`.
"""

from collections.abc import Collection, Iterator, Sequence

import msgspec

from lameduck.kube import resources
from lameduck.kube.objects import Meta
from lameduck.kube.resources import Resource
from lameduck.model.words import listing
from lameduck.record.pod_spec import Json, claims_in

_TO_POD_IPS = {"alb.ingress.kubernetes.io/target-type": "ip"}


def possible_objects(
    pod: Meta, spec: Json, services: Sequence[str], unread: Collection[Resource]
) -> Iterator[tuple[str, bytes]]:
    """Yield pairs of a sentence on what is not known, and the JSON of an object that may exist.

    `spec` is the pod's spec, and `services` are the names of the Services that are known to select
    it. `unread` are the resources that the cluster serves, but that could not be listed.
    """
    if resources.SERVICES in unread:
        declared = (port for each in spec["containers"] for port in each.get("ports", ()))
        ports = [{"name": e.get("name", ""), "port": e["containerPort"]} for e in declared]
        service = _json(resources.SERVICES, pod, {"selector": pod.labels, "ports": ports})
        yield _doubt("a Service selected it", resources.SERVICES), service
    if resources.INGRESSES in unread:
        paths = [{"backend": {"service": {"name": name}}} for name in services]
        # An ALB needs the controller that installs this kind, and is seen if the kind can be read.
        notes = _TO_POD_IPS if resources.TARGET_GROUP_BINDINGS in unread else {}
        rules = {"rules": [{"http": {"paths": paths}}]}
        ingress = _json(resources.INGRESSES, pod, rules, annotations=notes)
        yield _doubt("an Ingress led to it", resources.INGRESSES), ingress
    if resources.CLAIMS in unread and (names := claims_in(spec)):
        claim = _json(resources.CLAIMS, pod, {"accessModes": ["ReadWriteOnce"]}, name=names[0])
        yield _doubt("its volume lets a second pod run", resources.CLAIMS), claim
    if monitors := [each for each in resources.MONITORS if each in unread]:
        monitor = _json(resources.POD_MONITORS, pod, {"selector": {"matchLabels": pod.labels}})
        yield _doubt("it is only scraped for metrics", *monitors), monitor


def _doubt(fact: str, *unread: Resource) -> str:
    return (
        f"It may have stopped serving too soon. That depends on whether {fact}, and "
        f"{listing(each.plural for each in unread)} could not be listed. Grant the right to list "
        "and watch them."
    )


def _json(resource: Resource, pod: Meta, spec: Json, **metadata: object) -> bytes:
    metadata = {"name": "unread", "namespace": pod.namespace, **metadata}
    kind = {"apiVersion": resource.api_version, "kind": resource.kind}
    return msgspec.json.encode(kind | {"metadata": metadata, "spec": spec})
