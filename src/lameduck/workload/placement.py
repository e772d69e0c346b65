"""Tell from a pod's scheduling rules which platforms it runs on."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from lameduck.manifests.fields import Field
from lameduck.model import knowledge
from lameduck.model.platforms import WINDOWS, Platform
from lameduck.workload.inventory import Inventory
from lameduck.workload.template import ControllerType, PodTemplate

_SCHEDULING = frozenset(("nodeName", "nodeSelector", "os", "affinity", "tolerations"))
# Every provider's virtual nodes have this taint, and its value names the provider.
_PROVIDER_TAINT = "virtual-kubelet.io/provider"
_COMPUTE_CLASS, _NODE_POOL = "cloud.google.com/compute-class", "karpenter.sh/nodepool"
_CAPACITY_TYPE = "karpenter.sh/capacity-type"


class Placement(Struct, frozen=True):
    """A platform, such as a cloud's spot nodes, on which a pod certainly or possibly runs."""

    platform: Platform
    at: Field | None
    """This field puts the pod there. It is None if the user or the live cluster said so."""
    certain: bool
    """If true, the pod must run there, and does not merely tolerate or prefer the platform."""

    @property
    def runs(self) -> str:
        """The verb for messages: `runs` if the pod is surely on this platform, else `may run`."""
        return "runs" if self.certain else "may run"


class _NodeConstraint(Struct, frozen=True):
    """A node label that a pod asks for, or a taint that it tolerates.

    If `value` is empty, any value of the label or taint matches.
    """

    key: str
    value: str
    at: Field
    is_required: bool

    def marks(self, platform: Platform) -> bool:
        """Return whether a node that meets this constraint may be one of the platform's."""
        if self.value:
            return platform.has_label(self.key, self.value)
        # Every class has this label, so asking for any of them says nothing.
        return self.key in platform.labels and self.key != _COMPUTE_CLASS


def placements_of(
    template: PodTemplate, inventory: Inventory, given: tuple[Platform, ...]
) -> list[Placement]:
    """Return the platforms (kinds of node, such as spot) on which the pod runs or may run.

    They are inferred from the pod's scheduling fields, such as its node selector and tolerations,
    and from the Karpenter NodePool or GKE ComputeClass that it selects. `given` adds platforms that
    are already known to apply, as from `--platform`. Even one of those is left out if the pod has
    the annotation that exempts it, or labels that rule it out.
    """
    if not given and _SCHEDULING.isdisjoint(template.spec.names()):
        return []
    platforms = knowledge.current().platforms
    known_keys = {key for platform in platforms for key in platform.labels}
    every = [*_constraints(template), *_constraints_of_pools(template, inventory)]
    constraints = [each for each in every if each.key in known_keys]
    # Other labels can tell which cloud a platform is on, as those of a node class's group do.
    keys = {each.key for each in every} | {key for each in given for key in each.labels}
    for pool in inventory.near("NodePool", template.manifest) if _CAPACITY_TYPE in keys else ():
        keys.add(pool.root["spec"]["template"]["spec"]["nodeClassRef"]["group"].text() + "/")
    node = template.spec["nodeName"]
    names = [node.text(), *(text for each in constraints for text in (each.key, each.value))]
    names_a_provider = any(
        each["key"].text() == _PROVIDER_TAINT and each["value"].text()
        for each in template.spec["tolerations"]
    )
    placements = []
    for platform in platforms:
        found = [Placement(platform, None, True)] if platform in given else []
        found += [
            Placement(platform, each.at, each.is_required)
            for each in constraints
            if each.marks(platform)
        ]
        if node.text().startswith(platform.node_names):
            found.append(Placement(platform, node, True))
        if not (platform in given or platform.is_confirmed_by(names)):
            found = [] if names_a_provider else [replace(each, certain=False) for each in found]
        is_exempt = has_annotation(template, platform.exempting_annotation)
        is_named = platform in given and platform.only_with
        if found and not is_exempt and (is_named or not platform.is_ruled_out_by(keys)):
            placements.append(max(found, key=lambda each: (each.certain, bool(each.at))))
    return placements


def has_annotation(template: PodTemplate, annotation: tuple[str, str] | None) -> bool:
    """Return whether the pod template has this annotation, given as a key and a value.

    The result is False if `annotation` is None.
    """
    annotations = template.at["metadata"]["annotations"]
    return annotation is not None and annotations[annotation[0]].text() == annotation[1]


def _constraints(template: PodTemplate) -> Iterator[_NodeConstraint]:
    spec = template.spec
    for label, value in spec["nodeSelector"].mapping().items():
        yield _NodeConstraint(label, value, spec["nodeSelector"][label], True)
    if system := spec["os"]["name"]:
        yield _NodeConstraint("kubernetes.io/os", system.text(), system, True)
    affinity = spec["affinity"]["nodeAffinity"]
    required = list(affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"])
    preferred = [
        each["preference"] for each in affinity["preferredDuringSchedulingIgnoredDuringExecution"]
    ]
    for term in (*required, *preferred):
        for rule in term["matchExpressions"]:
            key, operator = rule["key"], rule["operator"].text()
            values = rule["values"].texts() if operator == "In" else ()
            # Every node has an operating system, so asking for any says nothing.
            if operator == "Exists" and key.text() not in WINDOWS.labels:
                values = ("",)
            is_only_choice = required == [term] and len(values) == 1
            yield from (_NodeConstraint(key.text(), each, key, is_only_choice) for each in values)
    # An agent that tolerates every kind of node has not chosen any.
    if template.controller_type is not ControllerType.PER_NODE:
        for toleration in spec["tolerations"]:
            if (key := toleration["key"]).text() not in WINDOWS.labels:
                yield _NodeConstraint(key.text(), toleration["value"].text(), key, False)


def _constraints_of_pools(template: PodTemplate, inventory: Inventory) -> Iterator[_NodeConstraint]:
    """Yield the labels that the pod's nodes get from the NodePool or ComputeClass it selects."""
    selector = template.spec["nodeSelector"]
    for kind, at in (
        ("NodePool", selector[_NODE_POOL]),
        ("ComputeClass", selector[_COMPUTE_CLASS]),
    ):
        # These kinds have no namespace, which the inventory files under `default`.
        for pool in inventory.copies.named(kind, "default", at.text(), template.manifest):
            spec = pool.root["spec"]
            is_spot = [each["spot"].flag() for each in spec["priorities"]]
            if any(is_spot):
                yield _NodeConstraint("cloud.google.com/gke-spot", "true", at, all(is_spot))
            for rule in spec["template"]["spec"]["requirements"]:
                values = rule["values"].texts() if rule["operator"].text() == "In" else ()
                for value in values:
                    yield _NodeConstraint(rule["key"].text(), value, at, len(values) == 1)
