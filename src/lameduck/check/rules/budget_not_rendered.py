"""Find a PodDisruptionBudget that a release's values ask for, and its chart does not render."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from lameduck.check.fault import Violation
from lameduck.manifests.drafts import data_at
from lameduck.manifests.source import Source
from lameduck.model.errors import LameduckError
from lameduck.workload.inventory import Inventory
from lameduck.workload.template import ControllerType, PodTemplate
from lameduck.workload.workload import Scope

if TYPE_CHECKING:
    from lameduck.manifests.releases.chart_contents import ChartTemplate

ValuePath = tuple[str, ...]

_BUDGET_KEY = "(?:enable|create)?(?:pdb|(?:pod)?disruptionbudget)(?:enabled)?"
_PDB_KIND = "kind: PodDisruptionBudget"
_AMOUNTS = ("minAvailable", "maxUnavailable")
_SWITCHES = ("enabled", "enable", "create")
# These keys group values, and are not the name of a component.
_GROUPS = frozenset(("global", "app", "main", "controllers", "deployment", "statefulset", "ha"))


def violations_in(scope: Scope) -> list[Violation]:
    """Return a violation for each PDB that a release's values enable but its chart does not render.

    One cause is that no template reads the value, as when `pdb.enabled` is the wrong name. If a
    template does read it, the PDB is reported only if the workload has several replicas, or if the
    template needs another value that is missing. It is not reported if the chart may omit it on
    purpose, because that template tests a value that is false or queries the cluster.
    """
    inventory = scope.inventory
    by_source: dict[Source, list[PodTemplate]] = defaultdict(list)
    for template in inventory.templates:
        source = template.manifest.document.source
        if source.release and template.controller_type is ControllerType.REPLICATED:
            by_source[source].append(template)
    unprotected = [each for each in by_source.items() if not all(map(inventory.pdbs_of, each[1]))]
    return inventory.each(unprotected, lambda each: _violations(inventory, *each))


def _violations(
    inventory: Inventory, source: Source, workloads: list[PodTemplate]
) -> Iterator[Violation]:
    # Most runs render no chart, and this is slow to import.
    from lameduck.manifests.releases import chart_contents

    assert source.release is not None
    pdbs = inventory.of_kind("PodDisruptionBudget")
    strays = [each for each in pdbs if not inventory.selected_by(each)]
    templates = cache(partial(chart_contents.templates_of, source.release))
    try:
        values = chart_contents.values_of(source.release)
        for path in _budgets_asked_for(values):
            meant = _workloads_meant(path, workloads)
            if not meant or any(map(inventory.pdbs_of, meant)):
                continue
            # The value may have been handed to an operator, or made a PDB that selects nothing.
            if (path[-1] not in _AMOUNTS and f"{path[-1]}:" in source.text) or any(
                _is_about(path, each.document.template or "", each.ref.name) for each in strays
            ):
                continue
            are_several = all(each and each.least > 1 for each in map(inventory.scale_of, meant))
            if why := _why_unintended(path, values, templates(), are_several=are_several):
                yield Violation(
                    meant[0].manifest.root["metadata"]["name"],
                    f"The values ask for a PodDisruptionBudget in `{'.'.join(path)}`, but the "
                    "chart renders none for these pods, so a drain may evict them all at once.",
                    evidence=(why,),
                )
    except LameduckError:
        return  # Helm has read these files, so what lameduck cannot read is no fault of the chart.


def _why_unintended(
    path: ValuePath, values: Any, templates: Sequence[ChartTemplate], *, are_several: bool
) -> str | None:
    """Return a sentence on why a value gives no PDB, or None if the chart may mean it so."""
    makers = [each for each in templates if _PDB_KIND in each.text]
    name = f".Values.{'.'.join(path)}"
    own = [each for each in makers if name in each.text and not each.is_in_subchart]
    # Such a key may be a rolling update's instead, so a PDB's template has to name it.
    if path[-1] in _AMOUNTS and not (own and are_several):
        return None
    if not _may_be_read(path, templates):
        return "No template of the chart reads that value."
    heads = [each.text.partition(_PDB_KIND)[0] for each in own or makers]
    if any(_may_skip_on_purpose(each, values) for each in heads):
        return None
    for chain in _required_by(heads[0]) if len(own) == 1 else ():
        *above, key = chain.split(".")
        holder = data_at(values, above)
        if tuple(above) in (path, path[:-1]) and isinstance(holder, dict) and key not in holder:
            return f"The PDB's template also needs `{chain}`, which is not among the values."
    if are_several:
        return "It has several replicas, so check the condition of the chart's PDB template."
    return None


def _budgets_asked_for(
    values: Any, above: ValuePath = (), *, needs_switch: bool = False
) -> Iterator[ValuePath]:
    """Yield the path of each budget that is switched on, in a component that is not switched off.

    A budget with no switch counts as on if it has a `minAvailable` or a `maxUnavailable`, and so
    does such a key directly under a component. That is not so if a budget beside it, above it or
    under `global` is off, which `needs_switch` passes on.
    """
    if not isinstance(values, dict) or (above and _switch_of(values) is False):
        return
    budgets = _budgets_in(values)
    nearby = (*budgets.values(), *_budgets_in(values.get("global")).values())
    needs_switch |= any(_switch_of(each) is False for each in nearby)
    if not budgets and not needs_switch:
        yield from [(*above, key) for key in _AMOUNTS if _is_amount(values.get(key))][:1]
    for key, value in values.items():
        if key not in budgets:
            yield from _budgets_asked_for(value, (*above, key), needs_switch=needs_switch)
        elif _switch_of(value) or (not needs_switch and _has_amount(value)):
            yield (*above, key)


def _budgets_in(values: Any) -> dict[str, Any]:
    items = values.items() if isinstance(values, dict) else ()
    return {key: value for key, value in items if re.fullmatch(_BUDGET_KEY, _plain(key))}


def _switch_of(value: Any) -> bool | None:
    """Return a boolean, or a mapping's `enabled` or `create`. Return None if there is neither."""
    if isinstance(value, dict):
        value = next((value[key] for key in _SWITCHES if key in value), None)
    return {"true": True, "yes": True, "false": False, "no": False}.get(str(value).lower())


def _has_amount(budget: Any) -> bool:
    if not isinstance(budget, dict) or any(key in budget for key in _SWITCHES):
        return False
    return any(_is_amount(budget.get(key)) for key in _AMOUNTS)


def _is_amount(value: Any) -> bool:
    return re.fullmatch("[1-9][0-9]*%?", str(value)) is not None


def _plain(name: str) -> str:
    return re.sub("[-_]", "", name.lower())


def _is_about(path: ValuePath, *names: str) -> bool:
    """Return whether each component on the way to a value, such as `redis`, is in some name."""
    text = _plain(" ".join(names))
    return all(key in text for key in map(_plain, path[:-1]) if key not in _GROUPS)


def _workloads_meant(path: ValuePath, workloads: Sequence[PodTemplate]) -> list[PodTemplate]:
    """Return the workloads whose name, component label or template's file fits a value's path.

    Those of a subchart that the path names are preferred to those of the chart itself.
    """
    own, others = [], []
    for each in workloads:
        file = each.manifest.document.template or ""
        component = each.labels.get("app.kubernetes.io/component", "")
        if _is_about(path, file, each.manifest.ref.name, component):
            if "/charts/" not in file:
                own.append(each)
            elif f"/charts/{path[0]}/" in file:
                others.append(each)
    return others or own


def _may_be_read(path: ValuePath, templates: Sequence[ChartTemplate]) -> bool:
    """Return whether any template may read a value. It is False only if none plainly can."""
    key = re.escape(path[-1])
    for each in templates:
        if path[-1] not in each.text:
            continue
        if re.search(rf"[\"`]{key}[\"`.]", each.text):
            return True  # It is looked up with `index`, `get` or `dig`.
        # A chain that starts with a letter is the name of a helper, as in `include "web.pdb"`.
        for chain in re.findall(rf"(?<![\w.$-])((?:\$\w*)?(?:\.\w+)*\.{key})\b", each.text):
            _, is_absolute, keys = chain.partition(".Values.")
            read = tuple(keys.split("."))
            is_same = read == (path[-len(read) :] if each.is_in_subchart else path)
            # A helper may be given other values under the name `Values`.
            if is_same or not is_absolute or "define " in each.text:
                return True
    return False


def _may_skip_on_purpose(head: str, values: Any) -> bool:
    """Return whether the top of a PDB's template tests a value that is off, or a real cluster."""
    only_picks_version = head.count("apiVersion:") > 1
    if "lookup " in head or head.count("APIVersions") > only_picks_version:
        return True
    for chain in re.findall(r"(?<!not )(?<!not \$)\.Values\.([\w.]+)", head):
        value = data_at(values, chain.split("."))
        # An autoscaler is tested only to choose which number of replicas counts.
        if _switch_of(value) is False and not re.search("(?i)autoscal|hpa|keda", chain):
            return True
    return False


def _required_by(head: str) -> list[str]:
    """Return the dotted paths of the values that must be set for a template's first `if` to hold.

    Values that are only compared, or are under `or` or `not`, are left out, except in `gt X 0`.
    """
    found = re.search(r"\{\{-? *if ([^{}]{1,500})\}\}", head)
    condition = re.sub(r"\(gt \(int(?:64)? (\S+)\) 0\)", r"\1", found[1] if found else "")
    while (outer := re.sub(r"\([^()]*\)", "", condition)) != condition:
        condition = outer
    words = [each.removeprefix("$") for each in condition.split() if each != "-"]
    if "|" in condition or not (len(words) == 1 or words[:1] == ["and"]):
        return []
    return [each.removeprefix(".Values.") for each in words if each.startswith(".Values.")]
