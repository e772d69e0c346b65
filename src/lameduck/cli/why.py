"""The `lameduck why` command, which explains why an object is stuck, or how a pod ended."""

from functools import partial
from pathlib import Path

import click

from lameduck.cli import params
from lameduck.cli.cluster_options import (
    CONTROLLER_NAMESPACE_OPTION,
    DB_OPTION,
    PodScopeFlags,
    run_with_client,
)
from lameduck.cli.params import Flags
from lameduck.cli.routing_options import routing_options
from lameduck.cli.status import ExitStatus, status_for
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.model.durations import seconds
from lameduck.model.findings import Severity, Verdict
from lameduck.model.kinds import kind_named
from lameduck.output.why import render_answer
from lameduck.record.routing import DEFAULT_ROUTING
from lameduck.record.store import default_path, require_history
from lameduck.record.stuck import STUCK_AFTER
from lameduck.why import explain
from lameduck.why.cluster_reader import ClusterReader
from lameduck.why.explanation import Explanation, State

_OTHER_KINDS = {
    spelling: each
    for short, each in (
        ("ns", resources.NAMESPACES),
        ("pvc", resources.CLAIMS),
        ("pv", resources.VOLUMES),
    )
    for spelling in (short, each.kind.lower(), each.plural)
}


class WhyFlags(Flags, frozen=True):
    """The options and arguments of `lameduck why`."""

    reference: tuple[str, ...] = params.argument(metavar="[KIND/NAME]", nargs=-1)
    kubectl: PodScopeFlags = params.include(PodScopeFlags)
    format: str = params.format_option("text", "json")
    stuck_after: float = params.duration_option(
        seconds(STUCK_AFTER),
        "Call an object stuck if it is still Terminating this long after any grace period.",
    )
    controller_namespace: str | None = CONTROLLER_NAMESPACE_OPTION
    db: Path | None = DB_OPTION


@params.typed_command("why", WhyFlags, params.CONFIG_OPTION)
def command(flags: WhyFlags) -> ExitStatus:
    """Explain a termination that is stuck, blocked or over. It changes nothing.

    KIND is pod, node, namespace, pvc or pv. With no name, it explains all that is stuck, in every
    namespace that you may read.

    \b
    Examples:
      lameduck why
      lameduck why pod/worker-0 -n ci
      lameduck why node/ip-10-0-1-7
      lameduck why namespace/preview-42

    Exit status: 0 nothing wrong, 1 stuck or ended badly, 2 bad usage or environment, 3 not known.
    """
    kind, name = _parse_reference(flags.reference)
    if params.was_typed("db") and flags.db:
        require_history(flags.db)
    report = run_with_client(flags.kubectl.target(), partial(_explain, kind, name, flags))
    render_answer(report, as_json=flags.format == "json")
    verdicts = [_verdict(each) for each in report.explanations]
    errors = [Severity.ERROR for each in verdicts if each is Verdict.FAULTY]
    return status_for(errors, Severity.ERROR, in_doubt=Verdict.INCONCLUSIVE in verdicts)


def _parse_reference(words: tuple[str, ...]) -> tuple[str | None, str]:
    """Return the kind and the name that the arguments of `lameduck why` refer to.

    They may be `KIND/NAME`, `KIND NAME` or just a pod's name. With no arguments, return None and an
    empty name.
    """
    if not words:
        return None, ""
    *kinds, name = "/".join(words).split("/")
    kind = kind_named(kinds[0]) if kinds else "Pod"
    if kinds and kinds[0].lower() in _OTHER_KINDS:
        kind = kinds[0].lower()
    if kind not in ("Pod", "Node", *_OTHER_KINDS) or len(kinds) > 1 or not name.strip("."):
        raise click.UsageError(
            "give one pod/NAME or node/NAME, one namespace/NAME, pvc/NAME or pv/NAME, or nothing "
            "for all that is stuck"
        )
    return kind, name


async def _explain(
    kind: str | None, name: str, flags: WhyFlags, client: Client
) -> explain.WhyReport:
    kubectl = flags.kubectl
    reader = ClusterReader(client, flags.stuck_after, routing_options(DEFAULT_ROUTING.delay))
    if kind == "Pod":
        db = flags.db or default_path()
        return await explain.explain_pod(reader, name, db, flags.controller_namespace)
    if kind == "Node":
        return await explain.explain_node(reader, name)
    if kind:
        return await explain.explain_object(reader, _OTHER_KINDS[kind], name)
    if not (kubectl.namespace or kubectl.all_namespaces):
        return await explain.explain_readable(reader, kubectl.selector)
    return await explain.explain_all(reader, kubectl.namespace_in(client.target), kubectl.selector)


def _verdict(explanation: Explanation) -> Verdict:
    if explanation.stuck or explanation.state is State.OOM_KILLED:
        return Verdict.FAULTY
    if explanation.state is State.NO_TRACE:
        return Verdict.INCONCLUSIVE
    if explanation.state is State.ENDED and explanation.record:
        return explanation.record.verdict
    return Verdict.CLEAN
