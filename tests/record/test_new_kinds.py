"""A session begins to watch a kind of route that could not be listed when it started."""

import asyncio

import pytest
from aiohttp import web

from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.config import ConfigOverrides, target_of
from lameduck.record import session as sessions
from tests.support import api
from tests.support.replicas import until


@pytest.mark.parametrize("at_first", ["no group", 404, 500])
def test_a_kind_that_is_installed_or_mended_later_is_watched(at_first, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "_LOOK_FOR_NEW_KINDS_EVERY", 0.01)
    state, listed, watched = [at_first], [], []

    async def answer(request):
        plural = request.path.rpartition("/")[2]
        if plural == "apis":
            versions = [{"groupVersion": resources.HTTP_ROUTES.api_version}]
            return web.json_response({"groups": [{"versions": versions}] * (state != ["no group"])})
        if "watch" in request.query:
            watched.append(plural)
            await web.StreamResponse().prepare(request)
            await asyncio.Future()
        listed.append(plural)
        status = {"httproutes": state[0], "ingresses": 403}.get(plural, 200)
        return api.page(1) if status == 200 else web.json_response({}, status=status)

    async def scenario():
        async with (
            api.serving(answer, tmp_path) as config,
            Client(target_of(ConfigOverrides(config))) as client,
            sessions.Session(client, sessions.WatchScope("shop")) as session,
        ):
            unread = session.recorder.related.unread[None]
            assert (resources.HTTP_ROUTES in unread) == (at_first == 500)
            state[0] = 200
            await until(lambda: "httproutes" in watched and unread == {resources.INGRESSES})
            assert (listed.count("ingresses"), watched.count("services")) == (1, 1)

    asyncio.run(scenario())
