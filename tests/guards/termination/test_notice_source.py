"""The termination guard works with any source of notices: here, an imaginary cloud in memory."""

import asyncio
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from lameduck.guards.termination.guard import TerminationGuard
from lameduck.guards.termination.notices import (
    Acknowledgement,
    InstanceTermination,
    MessageKind,
    MessageResult,
    QueueMessage,
    TerminationHook,
    TerminationNotice,
)
from lameduck.kube.client import Client
from lameduck.kube.config import ConfigOverrides, target_of
from tests.guards.termination.conftest import start_blocked
from tests.support.cli import wait_until
from tests.support.controller import guard_context


class InMemorySource:
    """Each message is the name of a node whose machine waits for the guard's answer."""

    cloud = "Acme"

    def __init__(self, *nodes):
        self.nodes = None
        self.waiting = [QueueMessage(id=name, body=name) for name in nodes]
        self.acknowledged, self.heartbeats, self.completed = {}, [], []

    async def receive(self, *, waits):
        await asyncio.sleep(0.1 if waits else 0)
        received, self.waiting = self.waiting, []
        return received

    async def read(self, message):
        if not (node := self.nodes.named("", message.body)):
            return MessageResult(MessageKind.FOREIGN)
        hook = TerminationHook("vm-1", time.time(), "pool", "shutdown", "token")
        notice = TerminationNotice(id="1", deadline=hook.at + 600, hook=hook, heartbeat_timeout=2)
        return InstanceTermination(node.metadata, hook.instance, notice, "Acme is taking vm-1.")

    async def acknowledge(self, message, how):
        self.acknowledged[message.id] = how

    async def heartbeat(self, hook):
        self.heartbeats.append(hook.token)

    async def complete(self, hook, *, abandons=False):
        self.completed.append((hook.token, abandons))

    async def is_in_service(self, _instance):
        return False


@contextmanager
def running_guard(cluster, source):
    """Run the guard in a thread, and yield the list of its actions."""
    actions, is_over = [], threading.Event()

    async def run():
        async with Client(target_of(ConfigOverrides(cluster.kubeconfig))) as client:
            context = guard_context(client, actions, own_namespace=cluster.namespace)
            source.nodes = context.nodes
            task = asyncio.create_task(TerminationGuard(context, source, 60).run())
            await asyncio.to_thread(is_over.wait)
            task.cancel()
            await asyncio.wait([task])

    thread = threading.Thread(target=asyncio.run, args=[run()])
    thread.start()
    try:
        yield actions
    finally:
        is_over.set()
        thread.join()


def test_another_clouds_notice_is_stored_drained_for_and_answered(control_plane, node):
    start_blocked(control_plane, node)
    source = InMemorySource(node.name, "elsewhere")
    with running_guard(control_plane, source) as actions:
        wait_until(lambda: any(each.reason == "DrainBlocked" for each in actions), 60, 0.2)
        wait_until(lambda: len(source.heartbeats) >= 2)
        (lease,) = control_plane.get("leases")["items"]
        assert lease["metadata"]["labels"] == {"lameduck/acme-instance": "vm-1"}
        assert (node.is_cordoned, len(node.pods()), source.completed) == (True, 1, [])
        control_plane.kubectl("delete", "pdb/web")
        wait_until(lambda: not control_plane.get("leases")["items"], 60, 0.2)
    assert (source.completed, node.pods()) == ([("token", False)], {})
    assert source.acknowledged == {
        node.name: Acknowledgement.DELETE,
        "elsewhere": Acknowledgement.LEAVE,
    }
    assert actions[-1].message == "Told Acme to go ahead with vm-1."


@pytest.mark.costly
def test_the_guard_imports_nothing_of_aws():
    program = "import sys, lameduck.guards.termination.guard; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "lameduck.guards.termination.reconciler" in modules
    assert [each for each in modules if "boto" in each or ".aws" in each] == []
