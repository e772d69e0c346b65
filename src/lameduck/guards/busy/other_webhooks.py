"""Find the other validating admission webhooks that may refuse a pod's delete or eviction.

The API server calls all validating webhooks in parallel, and tells none what the others answered:
https://github.com/kubernetes/apiserver/blob/v0.31.0/pkg/admission/plugin/webhook/validating/dispatcher.go

So if another one is called, the guard cannot know that the caller may remove the pod, and must not
do that under its own name. Mutating webhooks and ValidatingAdmissionPolicies do not matter here,
since they are applied first, and the guard is never sent a request that they refuse.
"""

from collections.abc import Collection, Iterable

from lameduck.kube.hold import RemovalKind
from lameduck.kube.objects import ApiStruct, LabelSelector, Object

_OWN_SUFFIX = ".lameduck"


class _WebhookRule(ApiStruct, frozen=True):
    operations: tuple[str, ...] = ()
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    scope: str = "*"

    def matches(self, kind: RemovalKind) -> bool:
        operation, names = "DELETE", {"pods", "*"}
        if kind is RemovalKind.EVICTION:
            operation, names = "CREATE", {"pods/eviction", "*/eviction"}
        return (
            self.scope != "Cluster"
            and not {operation, "*"}.isdisjoint(self.operations)
            and not {"", "*"}.isdisjoint(self.api_groups)
            and not {*names, "pods/*", "*/*"}.isdisjoint(self.resources)
        )


class _OtherWebhook(ApiStruct, frozen=True):
    name: str
    rules: tuple[_WebhookRule, ...] = ()
    namespace_selector: LabelSelector = LabelSelector()
    object_selector: LabelSelector = LabelSelector()


class ValidatingConfiguration(Object, frozen=True):
    """A ValidatingWebhookConfiguration, with the fields that say when each webhook is called."""

    webhooks: tuple[_OtherWebhook, ...] = ()


def other_webhook_for(
    configurations: Iterable[ValidatingConfiguration],
    kind: RemovalKind,
    namespace_labels: dict[str, str],
    pod_labels: dict[str, str],
    trusted: Collection[str],
) -> str:
    """Return the name of a webhook that may be asked about a pod's removal, or "" if there is none.

    Of several names, the first in alphabetical order is returned. lameduck's own webhooks are left
    out, and so are those named in `trusted`. A webhook's `matchConditions` are taken to match. So
    is its `objectSelector` for an eviction, since that selects the Eviction and not the pod.
    """
    names = (
        webhook.name
        for configuration in configurations
        for webhook in configuration.webhooks
        if not (webhook.name in trusted or webhook.name.endswith(_OWN_SUFFIX))
        and any(rule.matches(kind) for rule in webhook.rules)
        and webhook.namespace_selector.matches(namespace_labels)
        and (kind is RemovalKind.EVICTION or webhook.object_selector.matches(pod_labels))
    )
    return min(names, default="")
