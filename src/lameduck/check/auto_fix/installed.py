"""Find out whether a cluster's auto-fix guard covers a workload, and with which settings.

The guard publishes its settings, and the result of checking that the API server reaches it, on its
MutatingWebhookConfiguration. That object's selectors say which namespaces and pods it is sent.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum

import msgspec
from msgspec import Struct

from lameduck.check.auto_fix.new_pod import pod_in, why_left_alone
from lameduck.check.auto_fix.settings import AutoFixSettings
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.errors import if_allowed
from lameduck.kube.hold_coverage import WebhookCheckResult
from lameduck.kube.namespaces import labels_of_namespaces
from lameduck.kube.objects import ApiStruct, LabelSelector, Meta, Object
from lameduck.model.annotations import AUTO_FIX, AUTO_FIX_SETTINGS, ENABLED
from lameduck.workload.workload import Workload

_OURS = resources.Query(resources.MUTATING_WEBHOOKS, labels="app.kubernetes.io/name=lameduck")


class PublishedAutoFix(Struct, frozen=True, rename="camel"):
    """The auto-fix guard's settings, as it publishes them for lameduck's commands to read.

    They are the JSON in the annotation `lameduck/auto-fix-settings` of its
    MutatingWebhookConfiguration.
    """

    settings: AutoFixSettings
    is_dry_run: bool = False

    @classmethod
    def on(cls, configuration: Meta) -> "PublishedAutoFix | None":
        """Parse the auto-fix guard's settings from a MutatingWebhookConfiguration's metadata.

        Return None if the annotation `lameduck/auto-fix-settings` is missing or malformed.
        """
        try:
            text = configuration.annotations.get(AUTO_FIX_SETTINGS, "")
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            return None


class AutoFixState(StrEnum):
    """What the auto-fix guard does with a workload's new pods."""

    ACTIVE = "active"
    DRY_RUN = "dry-run"
    BROKEN = "broken"
    """The guard should fix them, but has not started, has stopped, or is not reached."""
    LEFT_ALONE = "left-alone"
    """The guard skips these pods, as it does a Job's, or those of a workload that opts out."""
    NOT_OPTED_IN = "not-opted-in"
    NOT_INSTALLED = "not-installed"
    """No guard is installed, or none may be used in this namespace, as in kube-system."""
    UNKNOWN = "unknown"
    """The user may not read the guard's configuration or the Namespace."""


class AutoFixStatus(Struct, frozen=True):
    """Whether the auto-fix guard fixes a workload's new pods, and the guard's settings."""

    state: AutoFixState
    gap: str | None = None
    """Why new pods are not, or may not be, fixed. It is None if they are fixed.

    It is a clause, such as `the auto-fix guard is off`.
    """
    settings: AutoFixSettings | None = None
    """This is None if no guard for the namespace has published its settings."""


class _MutatingWebhook(ApiStruct, frozen=True):
    namespace_selector: LabelSelector = LabelSelector()
    object_selector: LabelSelector = LabelSelector()


class MutatingConfiguration(Object, frozen=True):
    """A MutatingWebhookConfiguration, with only the selectors of its webhooks."""

    webhooks: tuple[_MutatingWebhook, ...] = ()


class InstalledAutoFix(Struct, frozen=True):
    """A cluster's auto-fix guards and its Namespaces' labels, as they were read at one moment."""

    configurations: Sequence[MutatingConfiguration] | None = ()
    """lameduck's MutatingWebhookConfigurations, or None if RBAC forbids listing them."""
    namespaces: Mapping[str, Mapping[str, str]] = {}
    """The labels of each Namespace that could be read. It is empty if no guard is installed."""

    @classmethod
    async def read(cls, client: Client, namespace: str | None) -> "InstalledAutoFix":
        """Read the auto-fix guard's MutatingWebhookConfigurations, and the labels of Namespaces.

        Only the Namespace named `namespace` is read, or all of them if it is None. A read that RBAC
        forbids raises no error: the result then has None as its `configurations`, or empty
        `namespaces`.
        """
        found = (await cls.read_guards(client)).configurations
        if found == []:
            return cls()
        return cls(found, await labels_of_namespaces(client, namespace) or {})

    @classmethod
    async def read_guards(cls, client: Client, name: str = "") -> "InstalledAutoFix":
        """Read only the auto-fix guard's MutatingWebhookConfigurations, and no Namespace.

        With a `name`, only that one is read, so an RBAC rule with `resourceNames` is enough. The
        result's `configurations` is None if RBAC forbids the read.
        """
        query = msgspec.structs.replace(_OURS, fields=f"metadata.name={name}" if name else "")
        return cls(await if_allowed(client.all(query, MutatingConfiguration)))

    @property
    def opted_in(self) -> set[str]:
        """The Namespaces that were read and have the label `lameduck/auto-fix=enabled`, by name."""
        return {name for name, labels in self.namespaces.items() if labels.get(AUTO_FIX) == ENABLED}

    def status_of(self, workload: Workload) -> AutoFixStatus:
        """Return whether the auto-fix guard fixes the workload's new pods, and if not, why not."""
        status = self.status_in(workload.manifest.namespace, workload.template.labels)
        why = why_left_alone(pod_in(workload), workload.manifest.data)
        if why and status.state is not AutoFixState.NOT_INSTALLED:
            return AutoFixStatus(AutoFixState.LEFT_ALONE, why, status.settings)
        return status

    def status_in(self, namespace: str, pod_labels: Mapping[str, str] = {}) -> AutoFixStatus:
        """Return whether the auto-fix guard fixes a namespace's new pods that have these labels."""
        if self.configurations is not None and not self.configurations:
            return AutoFixStatus(AutoFixState.NOT_INSTALLED, "the auto-fix guard is off")
        if (labels := self.namespaces.get(namespace)) is None:
            return AutoFixStatus(AutoFixState.UNKNOWN, "there is no right to read its namespace")
        has_opted_in = labels.get(AUTO_FIX) == ENABLED
        no_label = f"its namespace lacks the label `{AUTO_FIX}: {ENABLED}`"
        if self.configurations is None and not has_opted_in:
            return AutoFixStatus(AutoFixState.NOT_OPTED_IN, no_label)
        if self.configurations is None:
            gap = "there is no right to list MutatingWebhookConfigurations"
            return AutoFixStatus(AutoFixState.UNKNOWN, gap)
        found = [
            _status(each.metadata, webhook, pod_labels)
            for each in self.configurations
            for webhook in each.webhooks
            if webhook.namespace_selector.matches({**labels, AUTO_FIX: ENABLED})
        ]
        if not found:
            gap = "the auto-fix guard is off for its namespace"
            return AutoFixStatus(AutoFixState.NOT_INSTALLED, gap)
        best = min(found, key=lambda each: list(AutoFixState).index(each.state))
        if has_opted_in:
            return best
        return AutoFixStatus(AutoFixState.NOT_OPTED_IN, no_label, best.settings)


def _status(
    configuration: Meta, webhook: _MutatingWebhook, pod: Mapping[str, str]
) -> AutoFixStatus:
    if not (published := PublishedAutoFix.on(configuration)):
        return AutoFixStatus(AutoFixState.BROKEN, "the auto-fix guard has not started")
    settings, check = published.settings, WebhookCheckResult.on(configuration)
    if not webhook.object_selector.matches(dict(pod)):
        gap = "the auto-fix guard's objectSelector leaves its pods out"
        return AutoFixStatus(AutoFixState.LEFT_ALONE, gap, settings)
    if check and (problem := check.failure):
        return AutoFixStatus(AutoFixState.BROKEN, problem, settings)
    if published.is_dry_run:
        return AutoFixStatus(AutoFixState.DRY_RUN, "the auto-fix guard is in a dry run", settings)
    return AutoFixStatus(AutoFixState.ACTIVE, None, settings)
