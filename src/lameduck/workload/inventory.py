"""Index the objects that are applied together, and match their selectors and references."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import IO, TypeVar

from msgspec import Struct

from lameduck.manifests.discovery import Inputs
from lameduck.manifests.fields import Manifest, ShapeError
from lameduck.manifests.loading import Loaded, ReadAhead, load, template_problem
from lameduck.manifests.releases.options import HelmOptions
from lameduck.manifests.rendering import add_rendered
from lameduck.manifests.source import Origin, Problem
from lameduck.model.selectors import Selector
from lameduck.workload.copies import Copies, Identity, Link, identity, nearest_links
from lameduck.workload.template import PodTemplate, is_patch, templates_in

S = TypeVar("S")
T = TypeVar("T")

_AUTOSCALERS = ("HorizontalPodAutoscaler", "ScaledObject")
_KEDA_MOST_REPLICAS = 100


def load_files(
    inputs: Inputs,
    helm: HelmOptions,
    stdin: IO[bytes] | None,
    *,
    secrets: bool = False,
    ahead: ReadAhead | None = None,
) -> Loaded:
    """Load and return the manifests of the given files, charts and kustomizations.

    A file in which every object is a partial workload with no image, such as a kustomize patch, is
    left out. The result lists it as a problem if the user named it, and otherwise as skipped.
    Secrets are kept only if `secrets` is set. `ahead`, if given, supplies the files that a forked
    process has already read, to save time.
    """
    loaded = load(inputs, stdin, secrets=secrets, ahead=ahead)
    add_rendered(loaded, inputs, helm)
    named = {path.as_posix() for path in inputs.named}
    for source, manifests in list(loaded.manifests.items()):
        if source.origin is Origin.FILE and all(map(is_patch, manifests)):
            del loaded.manifests[source]
            problem = Problem(source.name, None, "it names no image: a patch, not a whole workload")
            if manifests[0].document.is_partial:
                problem = template_problem(manifests[0].document)
            (loaded.problems if source.name in named else loaded.skipped).append(problem)
    return loaded


class Scale(Struct, frozen=True):
    """The least and the most replicas that a workload can have, and its autoscaler, if any.

    With an autoscaler, `least` is at least 1, even if it can scale to zero. The exception is an
    autoscaler whose minimum or maximum is a placeholder such as `${MAX}`: both numbers are then 0,
    meaning unknown.
    """

    least: int
    most: int
    autoscaler: Manifest | None = None
    is_assumed: bool = False
    """Whether the real count may differ, as `replicas` is unset or an operator creates the pods."""

    @property
    def is_at_most_one(self) -> bool:
        """Whether the manifests give the workload no second replica, even if that `is_assumed`."""
        return self.most == 1 if self.autoscaler else self.most <= 1


class Inventory:
    """An index by kind, name and label of Kubernetes objects that are applied together.

    If a manifest has a field of the wrong type, the error is kept in the attribute `misshapen`.
    """

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self.manifests = manifests
        self.copies = Copies(manifests)
        self.misshapen: dict[Manifest, ShapeError] = {}
        self._scales: dict[PodTemplate, Scale | None] = {}
        self._by_kind: dict[str, list[Manifest]] = defaultdict(list)
        self._names_by_kind: dict[str, dict[Identity, None]] = {}
        for manifest in manifests:
            self._by_kind[manifest.kind].append(manifest)
        every = self._top_level_templates(manifests)
        self.operated = self.each(every, _unless_it_has_containers)
        """The pod templates of custom resources that leave the app container to their operator, as
        a `Prometheus` usually does."""
        operated = set(self.operated)
        self.templates = [each for each in every if each not in operated]
        """The pod templates to check, less those in `operated`. A Pod, ReplicaSet or Job is left
        out if its owner is among the manifests, or an earlier object with the same owner is."""
        self._by_manifest: dict[Manifest, list[PodTemplate]] = defaultdict(list)
        self._by_label: dict[tuple[str, ...], list[PodTemplate]] = defaultdict(list)
        for template in self.templates:
            self._by_manifest[template.manifest].append(template)
        self._with_pods: dict[Manifest, list[PodTemplate]] = defaultdict(list)
        self._named_by_label: dict[tuple[str, ...], dict[Identity, None]] = defaultdict(dict)
        for template in every:
            namespace, name = template.manifest.namespace, identity(template.manifest)
            self._with_pods[template.manifest].append(template)
            for label in ((), *template.labels.items()):
                self._by_label[(namespace, *label)].append(template)
                self._named_by_label[(namespace, *label)][name] = None

    def of_kind(self, kind: str) -> list[Manifest]:
        """Return every object of this kind."""
        return self._by_kind.get(kind, [])

    def named(self, kind: str, name: str, user: Manifest) -> list[Manifest]:
        """Return the objects of this kind and name to which the manifest `user` can refer.

        They are looked up in the namespace of `user`. If several files define the object, only the
        definitions whose file paths are closest to that of `user` are returned.
        """
        return self.copies.named(
            kind, "default" if kind == "Namespace" else user.namespace, name, user
        )

    def near(self, kind: str, user: Manifest) -> list[Manifest]:
        """Return the objects of this kind, with any name and in any namespace.

        Several files can define one object, such as for dev and prod. Only the definitions whose
        file paths are closest to that of the manifest `user` are then returned.
        """
        if kind not in self._names_by_kind:
            self._names_by_kind[kind] = dict.fromkeys(map(identity, self.of_kind(kind)))
        return [e for name in self._names_by_kind[kind] for e in self.copies.named(*name, user)]

    def templates_near(self, user: Manifest) -> list[PodTemplate]:
        """Return the pod templates of all workloads, in every namespace.

        Several files can define one workload, such as for dev and prod. Only the definitions whose
        file paths are closest to that of the manifest `user` are then used.
        """
        holders = (each for kind in self._workload_kinds for each in self.near(kind, user))
        return [template for each in holders for template in self.templates_of(each)]

    @cached_property
    def _workload_kinds(self) -> list[str]:
        return list(dict.fromkeys(template.manifest.kind for template in self.templates))

    def labelled(self, namespace: str, *label: str) -> list[PodTemplate]:
        """Return the pod templates in a namespace.

        If `label` is given, as a key and then a value, return only the templates with that label.
        """
        return self._by_label.get((namespace, *label), [])

    def templates_of(self, manifest: Manifest) -> list[PodTemplate]:
        """Return the pod templates to check in this object.

        The list is empty for a Pod, ReplicaSet or Job if its owner, or an earlier object with the
        same owner, is among the manifests. It is also empty for an operator's custom resource that
        leaves the app container to the operator, as a `Prometheus` usually does.
        """
        return self._by_manifest.get(manifest, [])

    def services_of(self, template: PodTemplate) -> list[Manifest]:
        """Return the Services that select this template's pods."""
        return self._services.get(template, [])

    def pdbs_of(self, template: PodTemplate) -> list[Manifest]:
        """Return the PodDisruptionBudgets that select this template's pods."""
        return self._pdbs.get(template, [])

    def selected_by(self, pdb: Manifest) -> list[PodTemplate]:
        """Return the pod templates that this PodDisruptionBudget selects."""
        return self._selected.get(pdb, [])

    def scale_of(self, template: PodTemplate) -> Scale | None:
        """Return the least and the most replicas that the pod template's workload can have.

        Return None if no autoscaler targets it and `replicas` is a placeholder such as `${COUNT}`.
        A kind that has no `replicas`, such as a DaemonSet or a Job, gives an assumed 1.
        """
        if template not in self._scales:
            self._scales[template] = self._read_scale(template)
        return self._scales[template]

    def _read_scale(self, template: PodTemplate) -> Scale | None:
        manifest = self._referrers.get(template.manifest, template.manifest)
        if autoscaler := self._autoscalers.get(manifest):
            return _range_of(autoscaler)
        if template.pod_set:
            pods = template.pod_set.replicas()
            return None if pods is None else Scale(pods, pods, is_assumed=True)
        replicas = manifest.root["spec"]["replicas"]
        count = replicas.integer() if replicas else 1
        return None if count is None else Scale(count, count, is_assumed=not replicas)

    def each(self, items: Iterable[S], read: Callable[[S], Iterable[T]]) -> list[T]:
        """Call `read` on each item, and return all the results in one list.

        If `read` meets a field of the wrong type, the item is skipped and the field's manifest is
        recorded in `misshapen`.
        """
        found: list[T] = []
        for item in items:
            try:
                found += list(read(item))
            except ShapeError as error:
                self.misshapen.setdefault(error.field.manifest, error)
        return found

    def _top_level_templates(self, manifests: Sequence[Manifest]) -> list[PodTemplate]:
        """Return the manifests' pod templates, with no workload counted twice.

        An owned object, such as a Pod or ReplicaSet, is skipped if its owner is among the
        manifests, or if another object with the same owner has already been counted.
        """
        owners_seen = set()

        def unless_owned(manifest: Manifest) -> list[PodTemplate]:
            templates = templates_in(manifest)
            owner = controller_of(manifest) if templates else None
            if owner and manifest.kind in ("Pod", "ReplicaSet", "Job", "ReplicationController"):
                kind, name = owner
                deployment = self.named("Deployment", name.rpartition("-")[0], manifest)
                covered = self.named(kind, name, manifest) or (kind == "ReplicaSet" and deployment)
                if covered or (manifest.namespace, owner) in owners_seen:
                    return []
                owners_seen.add((manifest.namespace, owner))
            return templates

        return self.each(manifests, unless_owned)

    @cached_property
    def _services(self) -> dict[PodTemplate, list[Manifest]]:
        def selector(service: Manifest) -> Selector | None:
            labels = service.root["spec"]["selector"].mapping() if not service.group else None
            return Selector.of(labels) if labels else None

        return self._selectors_by_workload("Service", selector)

    @cached_property
    def _pdbs(self) -> dict[PodTemplate, list[Manifest]]:
        return self._selectors_by_workload("PodDisruptionBudget", selector_of)

    @cached_property
    def _selected(self) -> dict[Manifest, list[PodTemplate]]:
        selected = defaultdict(list)
        for template, pdbs in self._pdbs.items():
            for pdb in pdbs:
                selected[pdb].append(template)
        return selected

    def _selectors_by_workload(
        self, kind: str, read: Callable[[Manifest], Selector | None]
    ) -> dict[PodTemplate, list[Manifest]]:
        def matches(manifest: Manifest) -> list[tuple[Manifest, PodTemplate]]:
            if not (selector := read(manifest)):
                return []
            return [
                (manifest, template)
                for name in self._candidates(manifest, selector)
                for workload in self.copies.named(*name, manifest)
                for template in self._with_pods.get(workload, ())
                if selector.matches(template.labels)
            ]

        pairs = self.each(self.of_kind(kind), matches)
        kept = set(nearest_links([(manifest, template.manifest) for manifest, template in pairs]))
        by_workload = defaultdict(list)
        for manifest, template in pairs:
            if (manifest, template.manifest) in kept:
                by_workload[template].append(manifest)
        return by_workload

    def _candidates(self, manifest: Manifest, selector: Selector) -> Iterable[Identity]:
        """Return a short list of workloads that includes all those the selector can match.

        This saves testing every selector against every copy of every workload.
        """
        index, namespace = self._named_by_label, manifest.namespace
        pools = [index.get((namespace,), {})]
        for each in selector.requirements:
            if each.operator == "In":
                found = [index.get((namespace, each.key, value), {}) for value in each.values]
                pools.append(found[0] if len(found) == 1 else dict.fromkeys(chain(*found)))
        return min(pools, key=len)

    @cached_property
    def _autoscalers(self) -> dict[Manifest, Manifest]:
        """A map from each autoscaled workload to the first autoscaler that targets it."""
        autoscalers = [each for kind in _AUTOSCALERS for each in self.of_kind(kind)]
        return dict(reversed(self._references(autoscalers, "scaleTargetRef")))

    @cached_property
    def _referrers(self) -> dict[Manifest, Manifest]:
        """A map from each workload to the Argo Rollout whose `workloadRef` names it.

        The Rollout then holds the workload's replica count.
        """
        return dict(self._references(self.of_kind("Rollout"), "workloadRef"))

    def _references(self, manifests: Iterable[Manifest], key: str) -> list[Link]:
        def targets(manifest: Manifest) -> list[Link]:
            reference = manifest.root["spec"][key]
            kind, name = reference["kind"].text() or "Deployment", reference["name"].text()
            return [(target, manifest) for target in self.named(kind, name, manifest)]

        return self.each(manifests, targets)


def _unless_it_has_containers(template: PodTemplate) -> list[PodTemplate]:
    mains = (each for each, is_sidecar in template.container_fields() if not is_sidecar)
    return [template] if template.pod_set and not any(mains) else []


def controller_of(manifest: Manifest) -> tuple[str, str] | None:
    """Return the kind and name of the object's controller, if it has one."""
    for owner in manifest.root["metadata"]["ownerReferences"]:
        if owner["controller"].flag():
            return owner["kind"].text(), owner["name"].text()
    return None


def selector_of(pdb: Manifest) -> Selector | None:
    """Return the label selector of a PodDisruptionBudget, or None if it selects no pods.

    That is so if the selector is missing, or if it is empty in `policy/v1beta1`. In `policy/v1`, an
    empty selector matches every pod in the namespace.
    """
    field = pdb.root["spec"]["selector"]
    selector = field.selector()
    # An empty selector takes the whole namespace, but only since policy/v1.
    takes_all = bool(field) and pdb.root["apiVersion"].text() != "policy/v1beta1"
    return selector if selector.requirements or takes_all else None


def _range_of(autoscaler: Manifest) -> Scale | None:
    spec, is_keda = autoscaler.root["spec"], autoscaler.kind == "ScaledObject"
    least, most = (spec[f"{end}Replica{'Count' if is_keda else 's'}"] for end in ("min", "max"))
    if least.is_placeholder or most.is_placeholder:
        return Scale(0, 0, autoscaler)
    return Scale(max(least.integer() or 1, 1), most.integer() or _KEDA_MOST_REPLICAS, autoscaler)
