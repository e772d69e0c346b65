"""A kubeconfig that no request can be made from gives an error, and no traceback."""

import asyncio
import sys

import pytest
from aiohttp import web

from lameduck.kube.client import Client
from lameduck.kube.config import ConfigOverrides, target_of
from lameduck.model.errors import LameduckError
from tests.support.api import serving

PRINTS_TWO_LINES = r"""print('{"status": {"token": "secret\\nsecret"}}')"""
PLUGIN = {"apiVersion": "v", "command": sys.executable, "args": ["-c", PRINTS_TWO_LINES]}


def oidc(token):
    return {"auth-provider": {"name": "oidc", "config": {"id-token": token}}}


def authorization_sent(folder, **settings):
    async def answer(request):
        return web.json_response(request.headers.get("Authorization"))

    async def run():
        async with (
            serving(answer, folder, **settings) as file,
            Client(target_of(ConfigOverrides(file))) as client,
        ):
            return await client.get("/version", str)

    return asyncio.run(run())


def test_the_newline_after_a_token_is_dropped(tmp_path):
    assert authorization_sent(tmp_path, user=oidc("secret\n")) == "Bearer secret"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"user": oidc("secret\nsecret")}, "characters that no token has"),
        ({"user": {"exec": PLUGIN}}, "characters that no token has"),
        ({"user": {"exec": PLUGIN | {"env": [{"name": "A=secret"}]}}}, "cannot be run"),
        ({"tls_server_name": "api..invalid"}, "not a valid host name"),
    ],
)
def test_it_is_an_error_that_quotes_no_secret(tmp_path, settings, words):
    with pytest.raises(LameduckError, match=words) as raised:
        authorization_sent(tmp_path, **settings)
    assert "secret" not in raised.value.message
