"""Lower an error to a warning where it rests on a guess, or on what may be changed on deploying."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from lameduck.check.fault import Fault
from lameduck.manifests.excerpts import template_of
from lameduck.manifests.fields import Manifest
from lameduck.manifests.source import Problem
from lameduck.model.findings import Severity
from lameduck.workload.inventory import Inventory
from lameduck.workload.template import GRACE, PodTemplate
from lameduck.workload.workload import Workload

_READ_IN_PART = "The file is a template. Its placeholders and its other branches were not read."
_BY_DEFAULTS = "This holds with the defaults of the Template's parameters."
_BY_FLUX_DEFAULTS = "This holds with the defaults of Flux's variables, which may be overridden."
_BY_UNREAD_SOURCE = "That assumes the value of a variable which an unread `envFrom` may override."


def assuming(fault: Fault, assumption: str) -> Fault:
    """Return the fault as at most a warning, with the sentence `assumption` in its evidence."""
    evidence = (*fault.evidence, assumption)
    was_an_error = fault.may_be_an_error or fault.level is Severity.ERROR
    severity = _at_most_a_warning(fault)
    return replace(fault, severity=severity, evidence=evidence, may_be_an_error=was_an_error)


def undecided_errors(faults: Sequence[Fault]) -> Iterator[Problem]:
    """Yield a problem for each fault that is an error unless a Flux variable is overridden."""
    for each in faults:
        if each.may_be_an_error and _BY_FLUX_DEFAULTS in each.evidence:
            message = (
                f"{each.manifest}: {each.rule.id} is an error unless the cluster overrides the "
                "default of a Flux variable. Cure it, or set the variable in `postBuild.substitute`"
            )
            yield Problem(template_of(each.manifest.document), None, message)


def in_release(fault: Fault) -> Fault:
    """Return an error as a warning if its Helm values rest on the default of a Flux variable.

    That is so if the values use `${NAME:=default}`, and a Secret that lameduck did not read may set
    `NAME`. Any other fault is returned unchanged.
    """
    release = fault.manifest.document.source.release
    is_unsure = release and release.has_assumed_values and fault.level is Severity.ERROR
    return assuming(fault, _BY_FLUX_DEFAULTS) if is_unsure else fault


def with_unread_variables(
    faults: list[Fault], workload: Workload, without_defaults: Callable[[], list[Fault]]
) -> list[Fault]:
    """Return a workload's faults, and lower each error that an unread `envFrom` might prevent.

    To find those, `without_defaults` is called to run the rules again, with no value for the
    variables that such an `envFrom` could set. An error that it finds too keeps its severity.
    """
    errors = {(each.rule.id, each.container) for each in faults if each.level is Severity.ERROR}
    if not (errors and any(each.environment.has_unread_source for each in workload.containers)):
        return faults
    errors -= {(e.rule.id, e.container) for e in without_defaults() if e.level is Severity.ERROR}
    return [
        assuming(each, _BY_UNREAD_SOURCE) if (each.rule.id, each.container) in errors else each
        for each in faults
    ]


def in_custom_resource(fault: Fault, template: PodTemplate) -> Fault:
    """Return a fault in a custom resource's pod template as at most a warning.

    The resource's operator may add to the template, so the fix is marked unsafe. The fix is dropped
    for an operator that lameduck knows to build the pods itself.
    """
    fix = replace(fault.fix, safe=False) if fault.fix and not template.pod_set else None
    cure = fault.cure
    if template.grace_field.key != GRACE:
        cure = (cure or fault.rule.cure).replace(GRACE, str(template.grace_field.key))
    return replace(fault, severity=_at_most_a_warning(fault), fix=fix, cure=cure)


def in_partial_document(fault: Fault, inventory: Inventory) -> Fault:
    """Return the fault as at most a warning, with no fix, if it rests on an unrendered template.

    It does if its object, an object that its fix edits, or a workload that its object selects is in
    a file with template tags. Any other fault is returned unchanged.
    """
    edited = (edit.field.manifest for edit in fault.fix.edits) if fault.fix else ()
    selected = (each.manifest for each in inventory.selected_by(fault.manifest))
    involved = (fault.manifest, fault.at.manifest, *edited, *selected)
    is_unsure = any(each.document.is_partial for each in involved)
    return _unsure(fault, _READ_IN_PART) if is_unsure else fault


def with_parameter_defaults(
    faults: Sequence[Fault],
    manifests: Sequence[Manifest],
    faults_in: Callable[[list[Manifest]], list[Fault]],
) -> list[Fault]:
    """Return the faults, and weaken those that rest on the default of a parameter.

    A parameter is a `${NAME}` of an OpenShift Template, or a Flux variable that a Secret may set.
    Such a fault becomes at most a warning, with no fix. To find them, `faults_in` is called to run
    the rules again on `manifests` with the defaults not filled in. A fault that it finds too does
    not depend on a default, and keeps its severity.
    """

    def key(fault: Fault) -> object:
        manifest = fault.manifest
        return manifest.document, manifest.path, fault.rule.id, fault.at.path, fault.level

    def why(fault: Fault) -> str:
        build = fault.manifest.document.source.build
        return _BY_FLUX_DEFAULTS if build and build.has_unread_variables else _BY_DEFAULTS

    written = [replace(e, data=e.written) if isinstance(e.written, dict) else e for e in manifests]
    twins = {key(each): each for each in faults_in(written)}
    # The twin's fix was made with the parameters in view, and so does not write over one.
    return [
        replace(each, fix=twins[key(each)].fix) if key(each) in twins else _unsure(each, why(each))
        for each in faults
    ]


def _unsure(fault: Fault, why: str) -> Fault:
    return replace(assuming(fault, why), fix=None)


def _at_most_a_warning(fault: Fault) -> Severity:
    return Severity.WARNING if fault.level is Severity.ERROR else fault.level
