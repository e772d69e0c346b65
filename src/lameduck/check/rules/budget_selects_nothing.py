"""Find a PodDisruptionBudget whose selector matches no pod."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from lameduck.check.fault import Violation
from lameduck.manifests.fields import Manifest
from lameduck.model.findings import Severity
from lameduck.model.selectors import Requirement
from lameduck.model.words import closest, listing
from lameduck.workload.inventory import Inventory, selector_of
from lameduck.workload.pdb import DeclaredPdb
from lameduck.workload.template import PodTemplate
from lameduck.workload.workload import Scope

_MOST_CANDIDATES = 20
_ALIKE = 0.85


def violations_in(scope: Scope) -> list[Violation]:
    """Return a violation for each PDB that selects no pod.

    If the selector nearly matches a workload, the message names that workload. Otherwise the
    violation is only a note, since an operator may make the pods.
    """
    inventory = scope.inventory
    by_word: dict[str, list[PodTemplate]] = {}
    if any(not inventory.selected_by(each) for each in inventory.of_kind("PodDisruptionBudget")):
        # An operator's pods have more labels than are known, and so cannot be a near miss.
        for template in (each for each in inventory.templates if not each.pod_set):
            for word in {template.manifest.ref.name, *template.labels.values()}:
                by_word.setdefault(word.lower(), []).append(template)
    return scope.for_each_pdb(partial(_violations, inventory, by_word))


def _violations(
    inventory: Inventory, by_word: dict[str, list[PodTemplate]], pdb: DeclaredPdb
) -> Iterator[Violation]:
    if pdb.selected:
        return
    manifest, selector = pdb.manifest, selector_of(pdb.manifest)
    requirements = selector.requirements if selector else ()
    words = [manifest.ref.name, *(value for each in requirements for value in each.values)]
    pools = sorted((by_word.get(word.lower(), []) for word in words), key=len)
    for template in (each for pool in pools for each in islice(pool, _MOST_CANDIDATES)):
        if not inventory.copies.belong_together(manifest, template.manifest):
            continue
        if reason := _near_miss(inventory, manifest, requirements, template):
            yield _violation(
                manifest, f"It was probably meant for {template.manifest}: {reason}.", None
            )
            return
    yield _violation(
        manifest, "Something else, such as an operator, may make its pods.", Severity.NOTE
    )


def _near_miss(
    inventory: Inventory, pdb: Manifest, wanted: tuple[Requirement, ...], template: PodTemplate
) -> str | None:
    manifest, labels = template.manifest, template.labels
    unmet = [each for each in wanted if not each.matches(labels)]
    if manifest.namespace != pdb.namespace:
        both_name_one = manifest.ref.namespace and pdb.ref.namespace
        is_same_app = wanted and not unmet and not inventory.pdbs_of(template)
        return (
            f"that is in the namespace {manifest.namespace}"
            if both_name_one and is_same_app
            else None
        )
    same_name = manifest.ref.name == pdb.ref.name
    if not unmet:
        return "the budget has no selector" if same_name and not wanted else None
    keys = listing(each.key for each in unmet)
    own = manifest.root["metadata"]["labels"].mapping()
    if all(each.matches({**labels, **own}) for each in wanted):
        return f"the label {keys} is on the {manifest.kind} itself, but not on its pods"
    is_close = len(unmet) == 1 and _looks_like_a_typo(
        unmet[0], labels, others_match=len(wanted) > 1
    )
    if same_name or (is_close and not inventory.pdbs_of(template)):
        return f"its pods differ in the label {keys}"
    return None


def _looks_like_a_typo(unmet: Requirement, labels: dict[str, str], *, others_match: bool) -> bool:
    """Return whether a pod's `labels` seem to miss the selector requirement `unmet` by mistake.

    That is so if the label's value is spelt almost like a required one. If the pod lacks the label,
    it is so if another label has a required value, or if `others_match` says that the pod meets all
    the selector's other requirements.
    """
    if unmet.key not in labels:
        return others_match or not set(unmet.values).isdisjoint(labels.values())
    actual = labels[unmet.key].lower()[:63]
    return closest(actual, (each.lower()[:63] for each in unmet.values), _ALIKE) is not None


def _violation(pdb: Manifest, remark: str, severity: Severity | None) -> Violation:
    message = f"The selector matches no pod that was checked, so it protects none. {remark}"
    at = pdb.root["spec"]["selector"]
    return Violation(at, message, severity=severity)
