"""Find out whether the busy-pods guard would really delay the removal of a busy pod.

The pod's opt-in label does not prove that, since it stays when the guard is uninstalled or broken.
"""

import time

import msgspec
from msgspec import Struct

from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.errors import if_allowed
from lameduck.kube.objects import LabelSelector, Meta, Object
from lameduck.model.annotations import BUSY_GUARD, ENABLED, WEBHOOK_CHECK
from lameduck.model.durations import span

RESULT_IS_RENEWED_EVERY = 300.0
NO_RIGHT_TO_LOOK = (
    "Without the right to list ValidatingWebhookConfigurations, lameduck cannot tell whether the "
    "busy-pods guard is installed and reached."
)
_RESULT_IS_STALE_AFTER = 3 * RESULT_IS_RENEWED_EVERY
_OURS = resources.Query(resources.VALIDATING_WEBHOOKS, labels="app.kubernetes.io/name=lameduck")


class WebhookCheckResult(Struct, frozen=True, omit_defaults=True):
    """The result of the last test that the API server reaches the busy-pods guard's webhook.

    lameduck's controller runs the test, and stores the result on the
    ValidatingWebhookConfiguration, in the annotation `lameduck/webhook-check`.
    """

    at: int
    """The Unix time of the check."""
    problem: str | None = None
    """Why the webhook was not reached, or None if it was."""
    is_dry_run: bool = False
    """Whether the guard is in a dry run, and so delays no pod's removal."""

    @property
    def failure(self) -> str | None:
        """Why the API server may not be reaching the busy-pods guard's webhook, or None if it is.

        The reason is a clause for a message. It says what the last test found wrong or, if that
        test is over 15 minutes old, that the controller has stopped testing.
        """
        if (age := time.time() - self.at) > _RESULT_IS_STALE_AFTER:
            return f"the guard's controller has not checked its webhook for {span(age // 60 * 60)}"
        return self.problem

    @classmethod
    def on(cls, configuration: Meta) -> "WebhookCheckResult | None":
        """Return the last result of testing that the API server reaches lameduck's webhook.

        `configuration` is the metadata of the ValidatingWebhookConfiguration, which stores the
        result in an annotation. Return None if that annotation is missing or malformed.
        """
        try:
            return msgspec.json.decode(configuration.annotations.get(WEBHOOK_CHECK, ""), type=cls)
        except msgspec.DecodeError:
            return None


class _ValidatingWebhook(Struct, frozen=True, rename="camel"):
    name: str = ""
    namespace_selector: LabelSelector = LabelSelector()

    def covers(self, namespace: str) -> bool:
        """Return whether this is a busy-pods webhook that selects a namespace of this name."""
        only = self.namespace_selector.match_labels.get("kubernetes.io/metadata.name")
        return self.name.endswith(".hold.lameduck") and only in (None, namespace)


class _Configuration(Object, frozen=True):
    webhooks: tuple[_ValidatingWebhook, ...] = ()

    @property
    def problem(self) -> str | None:
        """Why this webhook would not delay any pod's removal, or None if no fault is known."""
        if not (result := WebhookCheckResult.on(self.metadata)):
            return None
        if result.is_dry_run and not result.failure:
            return "the busy-pods guard is in a dry run"
        return result.failure


def not_held_since(gap: str) -> str:
    """Return a sentence that says why the busy-pods guard will not protect a pod that opted in.

    `gap` is the reason, as a clause such as "the busy-pods guard is in a dry run".
    """
    return f"It has opted in to be held while busy, but {gap}."


class Coverage:
    """Finds why the busy-pods guard would not delay the removal of a namespace's busy pods.

    Either the namespace lacks the guard's opt-in label, or the guard's admission webhook is
    missing, failing or in a dry run. Answers are cached for the life of the instance. What RBAC
    forbids reading counts as sound, and `was_forbidden` is set if that was the webhooks.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._gaps: dict[str, str | None] = {}
        self._configurations: list[_Configuration] | None = None
        self.was_forbidden = False

    async def gap_for(self, pod: Meta) -> str | None:
        """Return why the busy-pods guard would not delay this pod's removal, though it opted in.

        The reason is a clause such as "the busy-pods guard is in a dry run". Return None if no
        fault is found, and also if the pod lacks the guard's opt-in label.
        """
        namespace = pod.namespace
        if pod.labels.get(BUSY_GUARD) != ENABLED:
            return None
        if namespace not in self._gaps:
            gap = await self._gap_in_labels(namespace) or await self.gap_in_webhook(namespace)
            self._gaps[namespace] = gap
        return self._gaps[namespace]

    async def gap_in_webhook(self, namespace: str) -> str | None:
        """Return a clause that says why the busy-pods guard's webhook fails to cover a namespace.

        Return None if no fault is found, or if the user is forbidden to list webhooks.
        """
        if self._configurations is None:
            found = await if_allowed(self._client.all(_OURS, _Configuration))
            self._configurations, self.was_forbidden = found or [], found is None
        if self.was_forbidden:
            return None
        covering = (c for c in self._configurations if any(w.covers(namespace) for w in c.webhooks))
        problems = [each.problem for each in covering]
        if not problems:
            return "the busy-pods guard is not installed for its namespace"
        return problems[0] if all(problems) else None

    async def _gap_in_labels(self, namespace: str) -> str | None:
        path = resources.NAMESPACES.path(name=namespace)
        found = await if_allowed(self._client.find(path, Object))
        if found and found.metadata.labels.get(BUSY_GUARD) != ENABLED:
            return f"its namespace lacks the label `{BUSY_GUARD}: {ENABLED}`"
        return None
