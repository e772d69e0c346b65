"""Several weighted requests, a login, and plain TCP."""

import asyncio
import contextlib
import sys
from collections import Counter
from itertools import islice

import pytest

from lameduck.model.errors import LameduckError
from lameduck.model.redaction import without
from lameduck.rehearse.cluster.load import LocalLoad
from lameduck.rehearse.traffic.exchange import Response
from lameduck.rehearse.traffic.login import logged_in, secrets_in
from lameduck.rehearse.traffic.pacing import weighted_turns
from lameduck.rehearse.traffic.plan import Login, TrafficPlan
from lameduck.rehearse.traffic.target import parse_url
from tests.support.cli import in_process, rehearse
from tests.support.needs import need_programs
from tests.support.servers import GUNICORN, toy

SHOP = f"{GUNICORN.replace('flaskapp', 'shop')} --threads 8"
PASSWORD = "--login-body=user=me&password=hunter2-hunter2"
PLAN = TrafficPlan(parse_url("http://127.0.0.1/"), login=Login("/login", b""))


def test_turns_follow_the_weights_and_are_spread():
    assert list(islice(weighted_turns([3, 1]), 8)) == [0, 0, 1, 0] * 2


def test_a_login_s_token_and_cookies_become_headers_and_secrets():
    plan = logged_in(PLAN, Response(["sid=abcdef; Path=/"], bytearray(b'{"token": "t0ken"}')))
    assert dict(plan.headers) == {"Authorization": "Bearer t0ken", "Cookie": "sid=abcdef"}
    assert {"t0ken", "abcdef"} <= set(plan.secrets)
    assert secrets_in(b'{"user": "me", "password": "p w"}') == ("p w",)


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"token": 1}', b'{"token": "a\\r\\nB: c"}'])
def test_a_login_that_gives_nothing_usable_is_an_error(body):
    with pytest.raises(LameduckError, match="no cookie and no token"):
        logged_in(PLAN, Response([], bytearray(body)))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--url=http://127.0.0.1:2/"], "is not on the server of the first --url"),
        (["--url=0=/a"], "is not a weight"),
        (["--url=/a", "--stream"], "more than one --url"),
        (["--url=tcp://127.0.0.1"], "needs a port"),
        (["--login-body=a"], "--login-body needs --login"),
    ],
)
def test_requests_that_do_not_go_together_are_refused(url, flags, words):
    in_process("rehearse", "--url", url, *flags, "--", "true").assert_refused(words)


@pytest.mark.slow
def test_every_url_is_sent_with_the_login_s_token_and_the_slowest_is_in_flight(site):
    flags = ("--url=3=/cart", "--url=/report", "--login=/login/token", "--login-token=data.jwt")
    timing = ("--pre-stop-sleep=2", "--rate=20", "--log-lines=999")
    run = site.rehearse(SHOP, *flags, PASSWORD, *timing, path="/items")
    assert (run.verdict, run.json["traffic"]["latency"] >= 0.4) == ("clean", True)
    log = " ".join(run.container["log"])
    asked = Counter({name: log.count(name) for name in ("items", "cart", "report")})
    assert asked["cart"] > asked["items"] > 2 < asked["report"]
    assert "tok-0123" not in run.said
    assert "hunter2" not in run.said


@pytest.mark.stacks
def test_a_login_s_cookie_is_sent_and_a_failed_login_is_an_error(site):
    flags = ("--login=/login/cookie", "--routing-delay=0")
    assert site.rehearse(SHOP, *flags, PASSWORD, path="/items").verdict == "clean"
    run = site.rehearse(SHOP, *flags, "--login-body=password=wrong-one", path="/items")
    run.assert_refused("the login failed: it gave status 401")
    assert "wrong-one" not in run.said


@pytest.mark.stacks
@pytest.mark.parametrize(
    ("way", "flags", "errors"),
    [
        ("drain", (), set()),
        ("exit", (), {"exit-with-work-in-flight"}),
        ("hold", ("--stream", "--grace=2"), {"stream-holds-process"}),
    ],
)
def test_a_tcp_message_and_an_idle_tcp_client(port, way, flags, errors):
    traffic = (f"--url=tcp://127.0.0.1:{port}", "--body=GET / HTTP/1.1\r\n\r\n", "--expect-body=ok")
    run = rehearse(toy(port, f"--on-stop={way}"), *traffic, "--routing-delay=0", *flags)
    assert (run.errors, run.verdict) == (errors, "faulty" if errors else "clean")


@pytest.mark.slow
def test_a_tcp_url_alone_keeps_idle_clients_connected(port):
    flags = (f"--url=tcp://127.0.0.1:{port}", "--routing-delay=0", "--grace=2")
    assert rehearse(toy(port, "--on-stop=hold"), *flags).errors == {"stream-holds-process"}


@pytest.mark.slow
def test_redis_closes_its_idle_clients(port, tmp_path):
    need_programs("redis-server")
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    traffic = (f"--url=tcp://127.0.0.1:{port}", "--body=PING\r\n", "--expect-body=PONG", "--stream")
    run = rehearse(command, *traffic, "--routing-delay=0", cwd=tmp_path)
    assert (run.verdict, run.requests["in_flight"]["ok"]) == ("clean", 4)


def test_a_url_s_password_is_a_secret_in_plain_text_too():
    assert "hunter2!" in TrafficPlan(parse_url("http://me:hunter2%21@127.0.0.1/")).secrets


def test_every_cookie_and_the_whole_of_a_secret_value_are_masked():
    headers = (("Cookie", "sid=abcdefgh; theme=dark"), ("X-Api-Key", "correct horse battery"))
    plan = TrafficPlan(parse_url("http://127.0.0.1/?token=qq%2Bzzzz"), headers=headers)
    log = "abcdefgh, correct horse battery, qq%2Bzzzz, qq+zzzz"
    assert without(plan.secrets, log) == "***, ***, ***, ***"


def test_a_load_that_could_not_begin_still_has_a_status(port):
    plan = TrafficPlan(parse_url(f"http://127.0.0.1:{port}/"), ready_path="/ready")

    async def status_after_the_error():
        async with contextlib.aclosing(LocalLoad()) as load:
            with pytest.raises(LameduckError, match="never became ready"):
                await load.begin(plan, "127.0.0.1", 0.01)
            return await load.status()

    assert asyncio.run(status_after_the_error()).sound_for == 0


CLOSES_AT_ONCE = """
import os, signal, socket, sys
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
server, clients = socket.create_server(("127.0.0.1", int(sys.argv[1]))), []
while True:
    clients.append(server.accept()[0])
    if clients[-1].recv(99):
        clients[-1].sendall(b"PONG")
"""


@pytest.mark.slow
def test_idle_clients_that_are_closed_at_once_were_still_in_flight(port):
    traffic = (f"--url=tcp://127.0.0.1:{port}", "--body=PING", "--expect-body=PONG", "--stream")
    run = rehearse([sys.executable, "-c", CLOSES_AT_ONCE, port], *traffic, "--routing-delay=0")
    assert (run.verdict, run.json["reasons"], run.requests["in_flight"]["ok"]) == ("clean", [], 4)
