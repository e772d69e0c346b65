"""A made-up cluster that `report` reads in the test's own process, and its history."""

import functools
import json
import os
from pathlib import Path

import pytest

from lameduck.kube.client import Client
from lameduck.kube.errors import ApiError
from lameduck.record.store import scratch_store
from tests.support.credentials import kubeconfig
from tests.support.fleet import CLUSTER, Fleet


@pytest.fixture(autouse=True)
def empty_history(data_folder):
    """`report` refuses a LAMEDUCK_DB that names no file, and every test has that variable."""
    Path(os.environ["LAMEDUCK_DB"]).write_bytes(_empty_database())


@functools.cache
def _empty_database():
    with scratch_store() as store:
        store.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return store.path.read_bytes()


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    config = tmp_path / "kubeconfig"
    config.write_text(json.dumps(kubeconfig(CLUSTER.server, b"", {}, "shop")))
    monkeypatch.setenv("KUBECONFIG", str(config))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LAMEDUCK_CONTROLLER_NAMESPACE")
    found = Fleet(Path(os.environ["LAMEDUCK_DB"]))

    async def send(_client, method, path, parameters=None):
        assert method == "GET"
        status, body = found.answer(path, parameters or {})
        if status != 200:
            raise ApiError(body, status)
        return body

    monkeypatch.setattr(Client, "send", send)
    return found
