"""The `lameduck controller` command, which runs in a cluster and records every pod termination.

Its flags also turn on and set up guards: optional features that help pods to stop safely.
"""

import os
import signal
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from lameduck.check.config import Config
from lameduck.check.ignores import AnnotationPolicy
from lameduck.check.runner import RuleRunner
from lameduck.cli import params
from lameduck.cli.auto_fix_options import AutoFixFlags
from lameduck.cli.cluster_options import (
    DB_OPTION,
    OWNER_LABEL_OPTION,
    ConnectionFlags,
    run_with_client,
)
from lameduck.cli.params import Flags, option, switch
from lameduck.cli.routing_options import CONFIG_WITH_ROUTING_OPTION, routing_options
from lameduck.cli.status import ExitStatus
from lameduck.controller.log import log, take_over_logging
from lameduck.controller.run import Controller
from lameduck.controller.settings import ControllerSettings, HandoverSettings
from lameduck.controller.storage import BACKUP_BYTES, open_storage
from lameduck.guards.settings import (
    AUTO_FIX,
    AWS,
    BUSY_PODS,
    POLICY,
    AdmissionSettings,
    AwsSettings,
    BusySettings,
    Replica,
)
from lameduck.guards.settings import NAMES as GUARDS
from lameduck.kube.config import Target
from lameduck.kube.objects import SYSTEM_CRITICAL
from lameduck.model.durations import span
from lameduck.model.errors import LameduckError, first_of
from lameduck.model.findings import ObjectRef
from lameduck.model.platforms import parse_kube_version, parse_platform
from lameduck.record import history_server
from lameduck.record.store import default_path
from lameduck.record.stuck import STUCK_AFTER
from lameduck.workload.cluster import ClusterFacts

_WEBHOOK = "LAMEDUCK_WEBHOOK_URL"
_DRY_RUN = "=dry-run"
_BUSY = BusySettings()


def _timeout_option(default: float, meaning: str) -> Any:
    return params.duration_option(span(default), meaning, params.TIMEOUT)


class ControllerFlags(Flags, frozen=True):
    """The options of `lameduck controller`."""

    kubectl: ConnectionFlags = params.include(ConnectionFlags)
    guards: tuple[str, ...] = option(
        "--guard",
        type=click.Choice([name + suffix for name in GUARDS for suffix in ("", _DRY_RUN)]),
        multiple=True,
        help="Turn a guard on. With no guard, the controller only records terminations.",
    )
    below_priority: int = option(
        default=SYSTEM_CRITICAL,
        help="The node-shutdown guard deletes only pods with a priority below this.  "
        "[default: system-critical]",
    )
    aws_queue: str = option(
        metavar="URL",
        default="",
        help="The SQS queue from which the aws guard reads termination notices.",
    )
    aws_hooks: tuple[str, ...] = option(
        "--aws-hook",
        metavar="NAME",
        multiple=True,
        help="An Auto Scaling lifecycle hook for the aws guard to complete. It leaves other "
        "hooks alone.",
    )
    aws_without_hooks: bool = switch(
        help="Do not warn that --aws-hook is missing.",
    )
    aws_cluster_name: str = option(
        metavar="NAME",
        default="",
        help="Also complete the hooks of instances that have no Node, if their Auto Scaling "
        "group is tagged for this cluster.",
    )
    aws_unreachable_timeout: float = params.duration_option(
        "1m", "How long the aws guard waits for the pods of an unreachable node."
    )
    own_namespace: str | None = option(
        metavar="NAME",
        envvar="LAMEDUCK_POD_NAMESPACE",
        help="The namespace in which the guards keep their state.  [default: the context's]",
    )
    admission_service: str = option(
        "--admission-service",
        "--busy-service",
        metavar="NAME",
        default="",
        help="The name of the Service and of the TLS Secret of the guards' webhooks.",
    )
    admission_port: int = option(
        "--admission-port",
        "--busy-port",
        type=click.IntRange(1, 65535),
        default=AdmissionSettings().port,
        show_default=True,
        help="The port on which the guards' webhooks are served.",
    )
    auto_fix_webhook: str = option(
        metavar="NAME",
        default="",
        help="The name of the auto-fix guard's MutatingWebhookConfiguration.",
    )
    auto_fix: AutoFixFlags = params.include(AutoFixFlags)
    policy_webhook: str = option(
        metavar="NAME",
        default="",
        help="The name of the policy guard's ValidatingWebhookConfiguration.",
    )
    busy_webhook: str = option(
        metavar="NAME",
        default="",
        help="The name of the busy-pods guard's ValidatingWebhookConfiguration.",
    )
    busy_max_hold: float = _timeout_option(
        _BUSY.max_hold,
        "The longest time for which a busy pod's removal is delayed, whatever the pod asks for.",
    )
    busy_unknown_hold: float = _timeout_option(
        _BUSY.unknown_hold, "The longest delay for a pod that does not say whether it is busy."
    )
    busy_eviction_lapse: float = _timeout_option(
        _BUSY.eviction_lapse, "Take an eviction to be abandoned if it is not retried for this long."
    )
    busy_poll: float = _timeout_option(
        _BUSY.poll_every,
        "How often to ask a pod whether it is busy, while nobody wants it removed.",
    )
    busy_trusted_webhooks: tuple[str, ...] = option(
        "--busy-trusted-webhook",
        metavar="NAME",
        multiple=True,
        help="A validating webhook that treats every user's removal of a pod alike. The busy-pods "
        "guard does not carry out a removal that any other webhook may have refused.",
    )
    stuck_after: float = params.duration_option(
        span(STUCK_AFTER),
        "Report a pod that is still Terminating this long after its grace period.",
    )
    routing_delay: float = params.ROUTING_DELAY_OPTION
    max_workloads: int = option(
        type=click.IntRange(2),
        default=500,
        show_default=True,
        help="The most workloads that get metric series of their own.",
    )
    address: str = option(
        default="127.0.0.1",
        show_default=True,
        help="The address for health checks and metrics. If empty, listen on every address.",
    )
    port: int = option(
        type=click.IntRange(0, 65535),
        default=9410,
        show_default=True,
        help="The port for health checks and metrics.",
    )
    share_history: bool = switch(
        help=f"In a pod, serve `history --cluster` on loopback port {history_server.PORT}.",
    )
    owner_labels: tuple[str, ...] = OWNER_LABEL_OPTION
    peers: str = option(
        metavar="SELECTOR",
        default="",
        help="In a pod, exchange the history with the replicas that have these labels.",
    )
    peer_token: Path | None = option(
        type=click.Path(dir_okay=False, exists=True, path_type=Path),
        help="The projected token by which those replicas recognise each other.",
    )
    replaces: str = option(
        metavar="KIND/NAME",
        default="",
        help="The Deployment or StatefulSet of earlier replicas, to scale to 0 once it is copied.",
    )
    db: Path | None = DB_OPTION
    backup_db: Path | None = option(
        type=click.Path(dir_okay=False, path_type=Path),
        help=f"Also keep the newest {BACKUP_BYTES >> 20} MiB of records here, to refill --db from.",
    )
    retention: float | None = option(
        type=params.TIMEOUT,
        help="How long the history keeps records. It remembers the value.  [default for a "
        "new history: 90d]",
    )


@params.typed_command("controller", ControllerFlags, CONFIG_WITH_ROUTING_OPTION)
def command(flags: ControllerFlags) -> ExitStatus:
    """Record every termination as Events, metrics and history, and run the guards.

    The Helm chart runs this. It covers every namespace unless -n names one. With
    LAMEDUCK_WEBHOOK_URL set, it also posts each new problem there, as JSON that Slack accepts.

    \b
    Examples:
      lameduck controller
      lameduck controller --guard node-shutdown=dry-run
    """
    # As PID 1, the process would ignore a stop signal that came before it had a handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    take_over_logging()
    target = flags.kubectl.target()
    settings = _settings(flags, target)
    status = ExitStatus.CLEAN
    try:
        with open_storage(settings) as storage:
            run_with_client(target, lambda client: Controller(client, storage, settings).run())
    except* LameduckError as errors:
        log("error", f"{first_of(errors).message}. {first_of(errors).hint}".strip(". "))
        status = ExitStatus.BAD_INPUT
    return status


def _settings(flags: ControllerFlags, target: Target) -> ControllerSettings:
    pod = os.environ.get("LAMEDUCK_POD_NAME", "")
    node = os.environ.get("LAMEDUCK_NODE_NAME", "")
    replica = Replica(flags.own_namespace or target.namespace, pod, node)
    return ControllerSettings(
        guards=_guards(flags),
        replica=replica,
        aws=AwsSettings(
            queue_url=flags.aws_queue,
            hooks=flags.aws_hooks,
            without_hooks=flags.aws_without_hooks,
            cluster_name=flags.aws_cluster_name,
            unreachable_timeout=flags.aws_unreachable_timeout,
        ),
        admission=_admission(flags),
        auto_fix=flags.auto_fix.settings(flags.routing_delay),
        busy=BusySettings(
            max_hold=flags.busy_max_hold,
            unknown_hold=flags.busy_unknown_hold,
            eviction_lapse=flags.busy_eviction_lapse,
            poll_every=flags.busy_poll,
            trusted_webhooks=flags.busy_trusted_webhooks,
        ),
        policy=_rule_runner(flags.routing_delay),
        db=flags.db or default_path(),
        backup_db=flags.backup_db,
        handover=_handover(flags, replica),
        retention=flags.retention,
        namespace=flags.kubectl.namespace,
        address=flags.address,
        port=flags.port,
        shares_history=flags.share_history,
        stuck_after=flags.stuck_after,
        routing=routing_options(flags.routing_delay),
        most_workloads=flags.max_workloads,
        below_priority=flags.below_priority,
        webhook=_webhook_url(),
        owner_labels=flags.owner_labels,
    )


def _handover(flags: ControllerFlags, replica: Replica) -> HandoverSettings | None:
    if not flags.peers:
        if flags.peer_token or flags.replaces:
            raise click.UsageError("--peer-token and --replaces do nothing without --peers")
        return None
    if not replica.pod_name:
        raise click.UsageError("--peers needs the pod's name in LAMEDUCK_POD_NAME")
    if not (flags.share_history or flags.peer_token):
        raise click.UsageError("--peers needs --peer-token or --share-history")
    kind, _, name = flags.replaces.partition("/")
    if flags.replaces and not (kind in ("Deployment", "StatefulSet") and name):
        raise click.UsageError("--replaces takes Deployment/NAME or StatefulSet/NAME")
    replaced = ObjectRef(kind, replica.namespace, name) if name else None
    return HandoverSettings(flags.peers, flags.peer_token, replaced)


def _guards(flags: ControllerFlags) -> dict[str, bool]:
    """Return the guards that --guard turns on, each name mapped to whether it is only a dry run.

    A guard is an optional feature of the controller that helps pods to stop safely. Raise a usage
    error if a guard lacks a flag that it needs, or if the flags contradict each other.
    """
    guards = {each.removesuffix(_DRY_RUN): each.endswith(_DRY_RUN) for each in sorted(flags.guards)}
    if AWS in guards and not flags.aws_queue.startswith(("https://", "http://")):
        raise click.UsageError("the aws guard needs --aws-queue, such as https://sqs.REGION...")
    if flags.aws_queue and AWS not in guards:
        raise click.UsageError("--aws-queue does nothing without --guard aws")
    if flags.aws_hooks and flags.aws_without_hooks:
        raise click.UsageError("give --aws-hook or --aws-without-hooks, not both")
    return guards


def _admission(flags: ControllerFlags) -> AdmissionSettings:
    """Return the webhook server's settings, or raise a usage error if a guard lacks one."""
    given = {
        BUSY_PODS: ("--busy-webhook", flags.busy_webhook),
        AUTO_FIX: ("--auto-fix-webhook", flags.auto_fix_webhook),
        POLICY: ("--policy-webhook", flags.policy_webhook),
    }
    for guard, (flag, name) in given.items():
        if guard in _guards(flags) and not (flags.admission_service and name):
            raise click.UsageError(
                f"the {guard} guard needs --admission-service and {flag}, which the chart makes"
            )
    return AdmissionSettings(
        service=flags.admission_service,
        port=flags.admission_port,
        configurations={guard: name for guard, (_, name) in given.items()},
    )


def _rule_runner(routing_delay: float) -> RuleRunner:
    """Return a runner of `check`'s rules, with the settings that the config file gives `check`."""
    config = click.get_current_context().meta.get("config") or Config()
    options = config.options
    platforms = tuple(map(parse_platform, options.get("platform", ())))
    version = options.get("kube_version")
    cluster = ClusterFacts(
        platforms, parse_kube_version(str(version)) if version else None, routing_delay
    )
    policy = AnnotationPolicy(str(options.get("ignore_annotations", AnnotationPolicy.ALLOW)))
    return RuleRunner(cluster, config.ignores, annotation_policy=policy)


def _webhook_url() -> str | None:
    url = os.environ.get(_WEBHOOK, "").strip()
    try:
        parts = urlsplit(url)
        if not url or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            return url or None
    except ValueError:
        pass
    raise LameduckError(f"{_WEBHOOK} is not an http:// or https:// URL")
