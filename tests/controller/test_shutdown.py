"""What a replica has judged is stored before it exits."""

import asyncio
from unittest.mock import Mock

from aiohttp import web

from lameduck.controller import run
from lameduck.controller.storage import Storage
from lameduck.kube.client import Client
from lameduck.kube.config import ConfigOverrides, target_of
from lameduck.record.routing import DEFAULT_ROUTING
from lameduck.record.store import scratch_store
from tests.support import api
from tests.support.replay import lines_about

UNSET = dict.fromkeys(("namespace", "shares_history", "handover", "webhook"))
SETTINGS = Mock(
    guards={}, owner_labels=(), most_workloads=9, stuck_after=60, routing=DEFAULT_ROUTING, **UNSET
)


def test_a_slow_lookup_of_the_owner_does_not_lose_the_last_record(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_FLUSH_WITHIN", 0)
    monkeypatch.setattr("lameduck.record.session._OWNERS_WITHIN", 600)
    monkeypatch.setattr("lameduck.record.recorder._WAIT", 0)
    is_asked, may_answer, has_ended = (asyncio.Event() for _ in range(3))

    async def answer(request):
        if request.path == "/api/v1/namespaces/default":
            is_asked.set()
            await may_answer.wait()
            return web.json_response({"metadata": {"labels": {"team": "cart"}}})
        if "watch" not in request.query:
            return api.page(1)
        await (response := web.StreamResponse()).prepare(request)
        for line in lines_about("clean") if request.path.endswith("/pods") else ():
            if line["object"]["kind"] == "Pod":
                await response.write(api.line(line["type"], line["object"]))
        return await asyncio.Future()

    async def scenario(store):
        async with (
            asyncio.timeout(90),
            api.serving(answer, tmp_path) as config,
            Client(target_of(ConfigOverrides(config))) as client,
        ):
            controller = run.Controller(client, Storage(store), SETTINGS)
            recording = asyncio.create_task(controller._record(has_ended))
            await is_asked.wait()
            has_ended.set()
            asyncio.get_running_loop().call_later(0.05, may_answer.set)
            await controller._flush(recording)
            recording.cancel()

    with scratch_store() as store:
        store.keep_for(100 * 365 * 86400)
        asyncio.run(scenario(store))
        assert [(each.pod, each.owner) for each in store.records_after(0)[0]] == [("clean", "cart")]
