"""The parts of the auto-fix guard that need no cluster, or one that the tests cannot start."""

import asyncio

import pytest
from aiohttp import web

from lameduck.guards.auto_fix.sleep_action import SleepActionSupport, find_support
from lameduck.kube.client import Client
from lameduck.kube.config import ConfigOverrides, target_of
from lameduck.model.errors import LameduckError
from tests.support.api import serving
from tests.support.cli import lameduck

EMPTY_HOOK = "template.spec.containers[0].lifecycle.preStop: Required value"


def support_of(version, status, message, folder):
    async def answer(request):
        if request.path == "/version":
            return web.json_response({"gitVersion": version})
        assert request.query["dryRun"] == "All"
        refusal = {"kind": "Status", "code": status, "message": message}
        return web.json_response(refusal if message else await request.json(), status=status)

    async def scenario():
        async with (
            serving(answer, folder) as kubeconfig,
            Client(target_of(ConfigOverrides(kubeconfig=kubeconfig))) as client,
        ):
            return await find_support(client, "lameduck")

    return asyncio.run(scenario())


def test_the_sleep_action_is_tried_where_it_can_be_switched_off(tmp_path):
    assert support_of("v1.29.4", 201, "", tmp_path) == SleepActionSupport((1, 29), True)
    assert not support_of("v1.31.2-eks-1", 422, EMPTY_HOOK, tmp_path).is_accepted
    assert support_of("v1.34.0", 403, "forbidden", tmp_path).is_accepted


@pytest.mark.parametrize("status", [403, 422])
def test_a_trial_that_is_refused_for_another_reason_shows_nothing(status, tmp_path):
    with pytest.raises(LameduckError, match="by a policy"):
        support_of("v1.31.2", status, "denied by a policy", tmp_path)


def test_a_kubelet_must_have_the_sleep_action_too():
    assert not SleepActionSupport().works_with((1, 34))
    assert not SleepActionSupport((1, 31), True).works_with((1, 29))
    assert SleepActionSupport((1, 31), True).works_with((1, 30))
    assert SleepActionSupport((1, 29), True).works_with((1, 29))
    assert not SleepActionSupport((1, 29), True).works_with((1, 28))


@pytest.mark.costly
@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--auto-fix-sleep=1.5s", "not a whole number of seconds"),
        ("--auto-fix-max-grace=0", "from 1s up"),
        ("--auto-fix-sleep=11m", "(11m) must be shorter than --auto-fix-max-grace (10m)"),
        ("--auto-fix-sleep-for=gateway/a=10m", "gateway/a (10m) must be shorter"),
        ("--auto-fix-sleep-for=nginx=5s", "ingress-class/nginx=10s"),
        ("--auto-fix-sleep-for=gateway/a=soon", "not a duration"),
    ],
)
def test_a_bad_setting_is_explained(flag, words):
    run = lameduck("controller", flag)
    assert run.status == 2
    assert words in " ".join(run.said.split())
