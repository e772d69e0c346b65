"""What the guards' webhooks share: failing open, starting again, the check, and readiness."""

import asyncio
import gc
import json
import threading
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock, patch

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from lameduck.clock import Clock
from lameduck.controller.server import Health
from lameduck.guards.admission.certificates import Identity
from lameduck.guards.admission.review import AdmissionRequest, AdmissionResponse, review_of
from lameduck.guards.admission.served import ServedGuard
from lameduck.guards.admission.server import WebhookServer
from lameduck.guards.admission.slow_checks import SlowChecks, is_slow_to_check
from lameduck.guards.context import ActionResult, GuardContext
from lameduck.guards.settings import AdmissionSettings, Replica
from lameduck.kube.errors import ApiError
from lameduck.kube.objects import Meta, Object
from lameduck.model.errors import LameduckError


class FastClock(Clock):
    """Each sleep takes one turn of the event loop, and moves the time on."""

    seconds = 0.0

    def monotonic(self):
        return self.seconds

    async def sleep(self, seconds):
        self.seconds += min(seconds, 1)
        await asyncio.sleep(0)


def new_guard(**fields):
    async def run():
        await asyncio.Event().wait()

    usual = {"is_serving": True, "is_watching": True, "gauges": {}, "guarded_namespaces": ["shop"]}
    return SimpleNamespace(**usual | {"run": run} | fields)


def served(*guards, name="policy", eviction=None):
    """Return a guard behind stand-ins for the server and the client, and those stand-ins."""
    client = AsyncMock(get=AsyncMock(return_value=Object(Meta())))
    client.send.side_effect = ApiError(json.dumps(eviction or {"code": 404}).encode())
    settings = AdmissionSettings(service="hold", configurations={name: "own"})
    server, recorder = Mock(settings=settings, register=AsyncMock()), Mock()
    context = GuardContext(
        client=client, informers=None, recorder=recorder, replica=Replica("own"), clock=FastClock()
    )
    guard = ServedGuard(name, context, server, iter(guards).__next__)
    return guard, SimpleNamespace(
        client=client, recorder=recorder, admit=server.add.call_args[0][1]
    )


def run_until(guard, condition):
    async def run():
        task = asyncio.create_task(guard.run())
        for _ in range(5000):
            await asyncio.sleep(0)
            if condition():
                return task.cancel()
        raise AssertionError("it never happened")

    asyncio.run(run())


async def hangs(_request):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("admit", "cause"),
    [
        (AsyncMock(side_effect=KeyError("hunter2")), "a bug in lameduck (KeyError in "),
        (AsyncMock(side_effect=LameduckError("services is forbidden")), "services is forbidden"),
        (hangs, "it took too long"),
    ],
)
def test_a_guard_that_fails_allows_the_request_and_says_so(admit, cause):
    _, parts = served(new_guard(admit=admit))
    answer = asyncio.run(parts.admit(AdmissionRequest("1", name="web", timeout=0.51)))
    assert (answer.refusal, cause in answer.warnings[0]) == ("", True)
    parts.recorder.count.assert_called_once_with("AdmissionFailedOpen", result=ActionResult.FAILED)
    assert "hunter2" not in str([answer, parts.recorder.mock_calls])


def test_a_guard_that_has_not_started_is_not_asked_and_fails_the_check():
    check = AdmissionRequest(
        "1", sub_resource="eviction", name="lameduck-webhook-check-policy", dry_run=True
    )
    for is_serving in (True, False):
        _, parts = served(new_guard(is_serving=is_serving))
        assert bool(asyncio.run(parts.admit(check)).refusal) == is_serving


@pytest.mark.parametrize(
    ("path", "expected"),
    [("/secret/policy", (503, "0", "close", 0)), ("/guess/policy", (404, None, None, 1))],
)
def test_a_replica_that_lacks_a_guard_has_the_api_server_call_another(path, expected):
    on_stranger = Mock()
    server = WebhookServer(AsyncMock(), "lameduck", AdmissionSettings(), on_stranger)
    server.identity = Identity("/secret")

    async def call():
        app = web.Application()
        app.router.add_post("/{path:.*}", server._review)
        async with TestClient(TestServer(app)) as client:
            answer = await client.post(path, data=b"{}")
        return answer.status, *map(answer.headers.get, ("Retry-After", "Connection"))

    assert (*asyncio.run(call()), on_stranger.call_count) == expected


def test_a_guard_that_stops_is_replaced():
    guard, parts = served(
        new_guard(run=AsyncMock(side_effect=LameduckError("forbidden")), is_serving=False),
        new_guard(),
    )
    run_until(guard, lambda: guard.is_serving)
    assert "will be started again: forbidden" in parts.recorder.log_error.call_args_list[0][0][0]


@pytest.mark.parametrize("name", ["policy", "auto-fix"])
@pytest.mark.parametrize(
    ("fields", "eviction", "problem"),
    [
        ({}, {"code": 409, "details": {"causes": [{"reason": "LameduckWebhookCheck"}]}}, ""),
        ({}, None, "calls do not reach"),
        ({"is_serving": False}, None, "cannot start the guard"),
    ],
)
def test_the_check_is_published_and_is_a_gauge(name, fields, eviction, problem):
    guard, parts = served(new_guard(**fields), name=name, eviction=eviction)
    run_until(guard, lambda: parts.client.patch.called)
    assert guard.gauges == {f"{name.replace('-', '_')}_webhook_up": float(not problem)}
    path, change = parts.client.patch.call_args[0]
    assert ("mutating" in path) == (name == "auto-fix")
    result = json.loads(change["metadata"]["annotations"]["lameduck/webhook-check"])
    assert (problem in result["problem"]) if problem else ("problem" not in result)


@pytest.mark.parametrize(
    ("serving", "is_alone", "seconds", "is_ready"),
    [
        ((True, True), False, 0, True),
        ((True, False), False, 60, False),
        ((True, False), False, 121, True),
        ((True, False), True, 5, False),
        ((True, False), True, 16, True),
        ((False, False), True, 999, False),
    ],
)
def test_one_guard_keeps_the_others_unready_only_for_a_while(serving, is_alone, seconds, is_ready):
    guards = [new_guard(is_serving=each, is_watching=each) for each in serving]
    pods, room = SimpleNamespace(is_alone=is_alone), SimpleNamespace(is_stranded=False)
    handover = SimpleNamespace(has_caught_up=True, room=room, pods=pods)
    with patch("lameduck.controller.server.time") as clock:
        clock.monotonic.return_value = 0
        health = Health()
        clock.monotonic.return_value = seconds
        health.update([], guards, handover)
        assert (health.is_ready, health.is_alive) == (is_ready, any(serving))


def test_a_ready_replica_stays_ready_while_one_guard_starts_again():
    health, guards = Health(), [new_guard(), new_guard()]
    health.update([], guards)
    guards[0].is_serving = False
    health.update([], guards)
    assert health.is_ready


def test_a_warning_is_one_line_that_the_api_server_passes_on():
    review = review_of("1", AdmissionResponse(warnings=["a\n\tb\x1b[0m\x85é"]))
    assert review["response"]["warnings"] == ["a b [0m é"]


def test_a_refusal_keeps_its_lines_and_no_other_control_character():
    review = review_of("1", AdmissionResponse("held for \x1b[2Jme\n  cure"))
    assert review["response"]["status"]["message"] == "held for  [2Jme\n  cure"


def test_slow_checks_that_time_out_do_not_pile_up_or_log_their_errors(caplog):
    began, may_end = [], threading.Event()

    def work():
        began.append(threading.current_thread())
        may_end.wait(120)
        raise KeyError("hunter2")

    async def scenario():
        checks, large = SlowChecks(), bytes(1 << 20)
        for _ in range(5):
            request = asyncio.create_task(checks.run(work, large))
            await asyncio.sleep(0)
            request.cancel()
        may_end.set()
        return await checks.run(lambda: "answered", large)

    assert asyncio.run(scenario()) == "answered"
    gc.collect(1)
    assert (len(began), "hunter2" in caplog.text) == (1, False)


def test_a_small_pod_with_many_containers_is_slow_to_check():
    one = {"name": "a", "image": "a"}
    assert [is_slow_to_check(json.dumps([one] * n).encode()) for n in (5, 50)] == [False, True]
