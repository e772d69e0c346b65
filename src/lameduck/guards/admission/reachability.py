"""Prove that the API server reaches a guard's webhook, which otherwise fails open in silence.

The controller asks for a dry-run eviction of a pod that does not exist, which the chart sends to
that webhook. Admission comes before the API server looks for the pod, so the answer is either the
webhook's refusal or a 404. A dry run of a new pod would need the right to create any pod.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from lameduck.guards.admission.review import AdmissionRequest, AdmissionResponse
from lameduck.guards.admission.webhook import WEBHOOK_TYPES, WebhookType
from lameduck.guards.context import GuardContext
from lameduck.guards.settings import AdmissionSettings
from lameduck.kube import removal
from lameduck.kube.errors import ApiError
from lameduck.kube.hold_coverage import RESULT_IS_RENEWED_EVERY, WebhookCheckResult
from lameduck.kube.objects import Meta, Object
from lameduck.model.annotations import WEBHOOK_CHECK

_CAUSE = "LameduckWebhookCheck"
_CHECK_PODS = {each.check_pod for each in WEBHOOK_TYPES.values()}
_CHECK_EVERY, _RETRY_EVERY = 20.0, 2.0
_FAILURES_TO_REPORT = 5
"""This many checks must fail in a row, since the first do until the Service has an endpoint."""


def answer_to_check(request: AdmissionRequest, webhook: WebhookType) -> AdmissionResponse | None:
    """Answer the request by which the controller tests a webhook, or return None for any other.

    The test is a dry-run eviction of a pod with a reserved name. A test of `webhook` is refused,
    since that refusal proves that the webhook was called. A test of another guard's is allowed.
    """
    if not (request.dry_run and request.sub_resource == "eviction" and request.name in _CHECK_PODS):
        return None
    if request.name != webhook.check_pod:
        return AdmissionResponse()
    return AdmissionResponse(
        "This was lameduck's check that its webhook is reached.", _CAUSE, code=409
    )


class WebhookCheck:
    """Checks that the API server can call the named guard's webhook, and publishes the result.

    The result is stored in an annotation of the webhook's configuration.
    """

    def __init__(self, guard: GuardContext, name: str, settings: AdmissionSettings) -> None:
        self._guard, self._name, self._settings = guard, name, settings
        self._client, self._clock, self._webhook = guard.client, guard.clock, WEBHOOK_TYPES[name]
        self._failures = 0
        self.is_reached: bool | None = None
        """The last result that was reported, which turns False after five failed tests in a row or
        if the guard cannot start. It is None at first, and while no namespace has opted in."""

    async def check(self, namespaces: Sequence[str]) -> float:
        """Test that the API server calls the webhook, and return the seconds until the next test.

        The test is a dry-run eviction in the first of `namespaces`, and is skipped if there is
        none. The result is written to an annotation of the webhook's configuration, but a failure
        only once five tests in a row have failed. If the test itself cannot be made, as when the
        eviction is forbidden, that is only logged.
        """
        if not namespaces:
            self.is_reached = None
            return _RETRY_EVERY
        with self._guard.logging_errors("cannot check the webhook"):
            problem = await self._problem_in(namespaces[0])
            self._failures = self._failures + 1 if problem else 0
            if problem and self._failures < _FAILURES_TO_REPORT:
                return _RETRY_EVERY
            await self._report(problem)
        return _CHECK_EVERY

    async def report_guard_is_down(self) -> float:
        """Annotate the webhook's configuration to say that this replica cannot start the guard.

        Return the seconds until the webhook should next be tested.
        """
        with self._guard.logging_errors("cannot check the webhook"):
            await self._report("the controller cannot start the guard; its log says why")
        return _CHECK_EVERY

    async def _problem_in(self, namespace: str) -> str | None:
        began, port = self._clock.monotonic(), self._settings.port
        pod = Meta(self._webhook.check_pod, namespace)
        try:
            await removal.evict(self._client, pod, dry=True, labels={WEBHOOK_CHECK: self._name})
        except ApiError as error:
            if _CAUSE in error.causes:
                return None
            if error.code != 404:
                raise
        if self._clock.monotonic() > began + self._webhook.timeout:
            return (
                f"the API server's calls to the controller's port {port} time out; a firewall or "
                "a NetworkPolicy may be dropping them"
            )
        return (
            f"the API server's calls do not reach the controller's port {port}; see whether the "
            f"Service {self._settings.service} has endpoints that the control plane can reach"
        )

    async def _report(self, problem: str | None) -> None:
        """Log a problem, and store the result in an annotation of the webhook's configuration.

        An unchanged result is seldom rewritten, since each write makes the API server reload the
        configuration.
        """
        if problem:
            self._guard.recorder.log_error(f"{self._webhook.when_unreached}, since {problem}")
        self.is_reached = problem is None
        path = self._webhook.configurations.path(name=self._settings.configurations[self._name])
        stored = WebhookCheckResult.on((await self._client.get(path, Object)).metadata)
        result = WebhookCheckResult(int(self._clock.now()), problem, self._guard.is_dry)
        is_same = stored is not None and replace(stored, at=result.at) == result
        if stored and is_same and result.at < stored.at + RESULT_IS_RENEWED_EVERY:
            return
        text = msgspec.json.encode(result).decode()
        patch = {"metadata": {"annotations": {WEBHOOK_CHECK: text}}}
        await self._client.patch(path, patch)
