"""Read the preStop hooks and grace periods that a live workload's pods really have.

The auto-fix guard changes pods and never their workload, so a pod template does not show how its
pods stop. Commands therefore judge a copy of the workload whose template has the fixes that all
its pods have, and take those out again before they print a patch.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lameduck.kube.objects import Pod, PodContainer
from lameduck.model.annotations import AUTO_FIXED
from lameduck.model.findings import ObjectRef
from lameduck.model.pod_fixes import AddedGrace, PodFixes, grace_of, with_stop_settings
from lameduck.workload.container import INJECTED
from lameduck.workload.prestop import pre_stop_hooks

Json = dict[str, Any]


class PodGroup(Struct, frozen=True, gc=False):
    """A set of one workload's pods that have the same shutdown settings.

    They agree in their preStop hooks, in `grace` (their grace period in seconds), and in the
    changes that the auto-fix guard made to them.
    """

    names: list[str]
    grace: int
    delays: dict[str, float]
    """For each app container that has a preStop hook, the seconds that the hook is sure to take."""
    fixes: PodFixes
    """The auto-fix guard's changes that the pods' `lameduck/auto-fixed` annotation lists and that
    their spec really has."""

    @classmethod
    def of(cls, pod: Pod) -> "PodGroup":
        """Return a `PodGroup` with this pod's shutdown settings, and only this pod in it."""
        return PodGrouper([pod]).groups()[0]

    def lacks(self, wanted: PodFixes) -> bool:
        """Return whether these pods' preStop delay or grace period is shorter than `wanted`'s.

        `wanted` holds the preStop sleeps and the grace period that the auto-fix guard would give a
        new pod.
        """
        if wanted.grace and self.grace < wanted.grace.after:
            return True
        return any(self.delays.get(each.container, 0) < each.seconds for each in wanted.sleeps)


class PodGrouper:
    """Groups one workload's pods by their preStop hooks, grace period and auto-fix annotation.

    To save memory, it keeps only those settings and the pods' names, and not the pods.
    """

    def __init__(self, pods: Iterable[Pod] = ()) -> None:
        self._names: dict[bytes, list[str]] = {}
        for pod in pods:
            self.add(pod)

    def add(self, pod: Pod) -> None:
        """Add a pod to the group that has its preStop hooks, grace period and auto-fix changes."""
        hooks = [(each.name, each.lifecycle.pre_stop) for each in pod.spec.containers]
        key = (pod.metadata.annotations.get(AUTO_FIXED), pod.spec.grace, hooks)
        self._names.setdefault(msgspec.json.encode(key), []).append(pod.metadata.name)

    def groups(self) -> list[PodGroup]:
        """Return a `PodGroup` for each set of added pods that have the same shutdown settings.

        Those settings are the preStop hooks, the grace period and the auto-fix annotation.
        """
        return [_group(names, *msgspec.json.decode(key)) for key, names in self._names.items()]


def _group(names: list[str], claim: str | None, grace: int, hooks: list[Any]) -> PodGroup:
    containers = [{"name": name, "lifecycle": {"preStop": hook}} for name, hook in hooks if hook]
    spec = {"terminationGracePeriodSeconds": grace, "containers": containers}
    fixes = PodFixes.on({"metadata": {"annotations": {AUTO_FIXED: claim}}, "spec": spec})
    parsed = pre_stop_hooks(msgspec.convert(containers, list[PodContainer]))
    delays = {name: hook.analysis.least for name, hook in parsed.items()}
    return PodGroup(names, grace, delays, fixes)


class RunningPods(Struct, frozen=True):
    """A live workload's pods, and the changes that the auto-fix guard made to all of them.

    Pods that are finished or terminating are left out. `groups` holds the others, grouped by their
    preStop hooks, grace period and changes.
    """

    owner: ObjectRef
    """The workload that creates the pods. An Argo Rollout may take their template from a
    Deployment, which is then `declared`."""
    groups: Sequence[PodGroup]
    declared: Json
    """The JSON of the object that holds the pod template. The pods' injected containers have been
    added to it, but the auto-fix guard's changes have not."""
    shared: PodFixes
    """The auto-fix guard's changes that every pod has, and that the pod template lacks."""

    @classmethod
    def of(cls, owner: ObjectRef, groups: Sequence[PodGroup], declared: Json) -> "RunningPods":
        """Build a `RunningPods`, working out which auto-fix changes all the pods have.

        `owner` is the workload, `groups` are its pods, and `declared` is the JSON of the object
        that holds their pod template. If the pods were given different sleeps or grace periods, the
        shortest counts.
        """
        template = _template_in(declared)
        is_fixed = bool(groups) and all(each.fixes for each in groups)
        shared = _shared_by(groups, template) if template and is_fixed else PodFixes()
        return cls(owner, groups, declared, shared)

    @property
    def count(self) -> int:
        """The number of the workload's pods that are neither finished nor terminating."""
        return sum(len(each.names) for each in self.groups)

    @property
    def has_fixes(self) -> bool:
        """Whether any pod has a change from the auto-fix guard."""
        return any(each.fixes for each in self.groups)

    @property
    def as_run(self) -> Json:
        """The workload's JSON, with a pod template that matches how its pods really run.

        The preStop sleeps and the grace period that the auto-fix guard gave every pod are written
        into the template.
        """
        return with_pod_fixes(self.declared, self.shared)

    def as_declared(self, edited: Json, *, with_fixes: bool = False) -> Json:
        """Return the workload's JSON with the caller's edits, but without the auto-fix guard's.

        `edited` is an edited copy of `as_run`, which is the workload with the guard's preStop
        sleeps and grace period written into its pod template. The result is what to apply to the
        cluster. With `with_fixes`, the guard's changes are kept too, except for the sleeps of
        injected containers.
        """
        base, template = self.declared, _template_in(self.declared)
        if with_fixes and template:
            own = {e.get("name") for e in template["spec"]["containers"] if INJECTED not in e}
            sleeps = tuple(each for each in self.shared.sleeps if each.container in own)
            base = with_pod_fixes(base, replace(self.shared, sleeps=sleeps))
        result: Json = _rebased(base, self.as_run, edited)
        return result


def with_pod_fixes(workload: Json, fixes: PodFixes) -> Json:
    """Return a workload or pod with the auto-fix guard's changes written into its pod spec.

    `fixes` holds those changes: preStop sleeps and a longer grace period. `workload` itself is not
    modified. A workload with no `spec.template`, such as a CronJob, is returned unchanged.
    """
    return _with_template(workload, fixes.applied_to) if fixes else workload


def with_pod_annotation(workload: Json, key: str, value: str) -> Json:
    """Return a copy of a workload or pod whose pods have this annotation.

    A workload with no `spec.template`, such as a CronJob, is returned unchanged.
    """

    def annotated(template: Json) -> Json:
        meta = template.get("metadata") or {}
        notes = (meta.get("annotations") or {}) | {key: value}
        return template | {"metadata": meta | {"annotations": notes}}

    return _with_template(workload, annotated)


def with_grace(workload: Json, seconds: int) -> Json:
    """Return a copy of a workload or pod whose pods have this grace period.

    A workload with no `spec.template`, such as a CronJob, is returned unchanged.
    """
    return _with_template(workload, lambda template: with_stop_settings(template, {}, seconds))


def without_hooks(workload: Json, containers: Iterable[str]) -> Json:
    """Return a copy of a workload or pod in which these app containers have no preStop hook.

    A workload with no `spec.template`, such as a CronJob, is returned unchanged.
    """
    hooks = dict.fromkeys(containers)
    return _with_template(workload, lambda template: with_stop_settings(template, hooks, None))


def _with_template(workload: Json, change: Callable[[Json], Json]) -> Json:
    if not (template := _template_in(workload)):
        return workload
    if template is workload:
        return change(template)
    return workload | {"spec": workload["spec"] | {"template": change(template)}}


def without_pod_fixes(pod: Json) -> Json:
    """Return a pod with its spec as it was before the auto-fix guard changed it."""
    fixes = PodFixes.on(pod)
    return fixes.removed_from(pod) if fixes else pod


def _template_in(workload: Json) -> Json | None:
    """Return the pod template of a workload whose pods the guard may fix, or a pod itself."""
    template = workload if workload["kind"] == "Pod" else workload["spec"].get("template")
    spec = template.get("spec") if isinstance(template, dict) else None
    containers = spec.get("containers") if isinstance(spec, dict) else None
    is_whole = isinstance(containers, list) and all(
        isinstance(each, dict) and isinstance(each.get("lifecycle") or {}, dict)
        for each in containers
    )
    return template if is_whole else None


def _shared_by(groups: Sequence[PodGroup], template: Json) -> PodFixes:
    by_container = [{each.container: each for each in group.fixes.sleeps} for group in groups]
    containers = template["spec"]["containers"]
    free = [e.get("name") for e in containers if not (e.get("lifecycle") or {}).get("preStop")]
    sleeps = tuple(
        min((each[name] for each in by_container), key=lambda sleep: sleep.seconds)
        for name in free
        if all(name in each for each in by_container)
    )
    # A pod of an earlier template may have had more grace to begin with, which does not count.
    own = grace_of(template)
    graces = [each.fixes.grace for each in groups if each.fixes.grace]
    raised = (
        replace(each, before=own, after=min(each.after, own + each.after - each.before))
        for each in graces
    )
    least: AddedGrace | None = min(raised, key=lambda each: each.after, default=None)
    is_shared = len(graces) == len(groups) and least is not None and least.after > own > 0
    return PodFixes(sleeps, least if is_shared else None)


def _rebased(base: Any, old: Any, new: Any) -> Any:
    """Return `base` with the changes that lead from `old` to `new`. None is a missing value."""
    if new == old:
        return base
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        base = base or {}
        nulls = {key for key, value in base.items() if value is None}
        values = {key: _rebased(base.get(key), old.get(key), new.get(key)) for key in base | new}
        return {key: value for key, value in values.items() if value is not None or key in nulls}
    lists = (base, old, new)
    if all(isinstance(each, list) for each in lists) and len(set(map(len, lists))) == 1:
        return [_rebased(*each) for each in zip(*lists, strict=True)]
    return new
