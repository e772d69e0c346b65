"""`check` reads an app's source, and warns only if it surely has no handler for its stop signal."""

import json

import pytest

from tests.support.cli import in_process
from tests.support.manifests import as_yaml, level_of, mounting, service
from tests.support.repository import alarms, checked, evidence

IGNORED = ["warning signal-ignored"]
LOOP = "import time\nwhile True:\n    time.sleep(1)\n"
HANDLER = "import signal\nsignal.signal(signal.SIGTERM, print)\n"
LISTENS = "require('http').createServer().listen(80)\n"
ON_SIGTERM = "process.on('SIGTERM', stop)\n"


def judged(folder, base, command, files, lines="", **main):
    dockerfile = f"FROM {base}\nWORKDIR /app\nCOPY . .\n{lines}\nCMD {json.dumps(command.split())}"
    files = {f"cart/{name}": text for name, text in {"Dockerfile": dockerfile, **files}.items()}
    return checked(folder, files, **main)


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("python -u a.py", {"a.py": LOOP, "unused.py": HANDLER}),
        ("python a.py", {"a.py": "from lib import b", "lib/b.py": f"import vendor_sdk\n{LOOP}"}),
        ("python -m p", {"p/__main__.py": "from .b import main\nmain()", "p/b.py": LOOP}),
        ("./a", {"a": f"#!/usr/bin/env python3\n{LOOP}"}),
        ("cart", {"pyproject.toml": 'cart = "p.cli:main"', "src/p/cli.py": LOOP}),
        ("python manage.py eat", {"manage.py": "", "x/management/commands/eat.py": LOOP}),
        ("sh run", {"run": "cd sub\nexec python a.py", "sub/a.py": LOOP, "a.py": HANDLER}),
        ("python a.py", {"a.py": "import flask\napp = flask.Flask('a')\napp.run(debug=False)"}),
        ("python a.py", {"a.py": HANDLER.replace("TERM", "INT") + LOOP}),
        ("python a.py", {"a.py": f"import os, signal\nos.kill(7, signal.SIGTERM)\n{LOOP}"}),
        ("python a.py", {"a.py": f"print 'old'\n{LOOP}"}),
    ],
)
def test_python_with_no_handler_is_a_warning(tmp_path, command, files):
    assert alarms(judged(tmp_path, "python:3.12", command, files)) == IGNORED


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": HANDLER + LOOP},
        {"a.py": f"import b\n{LOOP}", "b/__init__.py": "from . import c", "b/c.py": HANDLER},
        {"a.py": f"for each in STOPS:\n    loop.add_signal_handler(each, stop)\n{LOOP}"},
        {"a.py": f"import importlib\nimportlib.import_module(name)\n{LOOP}", "b.py": HANDLER},
        {"a.py": f"import uvicorn\n{LOOP}"},
        {"a.py": "from lameduck.worker import Worker\nwith Worker():\n  while True:\n    pass"},
        {"a.py": f"from aiohttp import web\nweb.run_app(app)\n{LOOP}"},
        {"a.py": f"import b\nfrom b import x\nx.start()\n{LOOP}", "b.py": "import z\nx = z.App()"},
        {"a.py": "import flask\napp = flask.Flask('a')\napp.run(debug=True)"},
        {"a.py": "import corp\ncorp.go()"},
        {"a.py": f"import os\nos.execvp('x', ['x'])\n{LOOP}"},
        {"a.py": f"print 'old'\n{HANDLER}{LOOP}"},
        {},
    ],
)
def test_python_that_may_have_a_handler_is_not_blamed(tmp_path, files):
    assert alarms(judged(tmp_path, "python:3.12", "python a.py", files)) == []


@pytest.mark.parametrize(
    ("base", "lines", "main"),
    [
        ("python:3.12", 'ENTRYPOINT ["tini", "--"]', {}),
        ("python:3.12", 'ENTRYPOINT ["uv", "run"]', {}),
        ("python:3.12", 'ENTRYPOINT ["ddtrace-run"]', {}),
        ("python:3.12", "STOPSIGNAL SIGINT", {}),
        ("python:3.12", "", {"pod": {"shareProcessNamespace": True}}),
        ("python:3.12", "", {"volumeMounts": [{"name": "code", "mountPath": "/app"}]}),
        ("python:3.12", "", {"kind": "Job"}),
        ("corp.example/base-with-an-init", "", {}),
    ],
)
def test_python_that_the_signal_may_end_is_not_blamed(tmp_path, base, lines, main):
    assert alarms(judged(tmp_path, base, "python a.py", {"a.py": LOOP}, lines, **main)) == []


def test_the_warning_names_the_files_that_were_read(tmp_path):
    report = judged(tmp_path, "python:3.12", "python a.py", {"a.py": "import b", "b.py": LOOP})
    assert "No handler is installed in cart/a.py or the 1 other file" in evidence(report)


@pytest.mark.parametrize(("code", "level"), [(LOOP, "warning"), (HANDLER + LOOP, None)])
def test_a_script_from_a_config_map_is_read(code, level):
    objects = mounting({"a.py": code}, command=["python", "/etc/web/a.py"])
    assert level_of("signal-ignored", objects) == level


@pytest.mark.parametrize(
    ("command", "files", "expected"),
    [
        ("node a", {"a.js": f"// {ON_SIGTERM}{LISTENS}", "b.js": ON_SIGTERM}, IGNORED),
        ("node .", {"package.json": '{"main": "a.js"}', "a.js": LISTENS}, IGNORED),
        ("./a.js", {"a.js": f"#!/usr/bin/env node\n{LISTENS}"}, IGNORED),
        ("node dist/a.js", {"src/a.ts": "import './b.js'", "src/b.ts": LISTENS}, IGNORED),
        ("node dist/a.js", {"src/a.ts": f"app.enableShutdownHooks()\n{LISTENS}"}, []),
        ("node a.js", {"a.js": f"require('./b')\n{LISTENS}", "b/index.js": ON_SIGTERM}, []),
        ("node a.js", {"a.js": f"import x from '@/b'\n{LISTENS}", "b.js": ON_SIGTERM}, []),
        ("node -r ./b a.js", {"a.js": LISTENS, "b.js": ON_SIGTERM}, []),
        ("node a.js", {"a.js": f"process.once(each, stop)\n{LISTENS}"}, []),
        ("node a.js", {"a.js": f"require('@godaddy/terminus')\n{LISTENS}"}, []),
        ("node a.js", {"a.js": "require('framework').boot()"}, []),
    ],
)
def test_node_is_blamed_only_with_no_handler(tmp_path, command, files, expected):
    assert alarms(judged(tmp_path, "node:22", command, files)) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, IGNORED),
        ({"src/Stop.php": "<?php pcntl_signal(SIGTERM, $stop);"}, []),
        ({"composer.json": '{"require": {"workerman/workerman": "4"}}'}, []),
    ],
)
def test_php_is_blamed_only_with_no_handler(tmp_path, files, expected):
    script = "<?php require 'vendor/autoload.php'; while (true) { work(); }"
    files = {"a.php": script, "composer.json": "{}", **files}
    assert alarms(judged(tmp_path, "php:8.3-cli", "php a.php", files)) == expected


@pytest.mark.parametrize(
    ("signals", "other", "expected"),
    [
        ("os.Interrupt", "", ["warning wrong-stop-signal"]),
        ("\n\tsyscall.SIGINT,\n\tos.Kill,\n", "", ["warning wrong-stop-signal"]),
        ("os.Interrupt, syscall.SIGTERM", "", []),
        ("stops...", "", []),
        ("syscall.SIGHUP", "", []),
        ("os.Interrupt", "signal.Notify(c, unix.SIGTERM)", []),
        ("os.Interrupt", "ctrl.SetupSignalHandler()", []),
    ],
)
def test_go_that_listens_only_for_an_interrupt_is_a_warning(tmp_path, signals, other, expected):
    main = f"func main() {{ signal.Notify(c, {signals}) }}"
    files = {
        "go.mod": "module x.example/shop",
        "cmd/web/main.go": f'import "x.example/shop/lib"\n{main}',
        "cmd/other/main.go": "func main() { signal.Notify(c, syscall.SIGTERM) }",
        "lib/lib.go": other,
    }
    report = judged(tmp_path, "golang", "/serve", files, "RUN go build -o /serve ./cmd/web")
    assert alarms(report) == expected
    assert ("cart/cmd/web/main.go:2" in evidence(report)) == bool(expected)


@pytest.mark.parametrize(
    ("body", "is_reported"),
    [
        ("time.sleep(10); sys.exit()", False),
        ("gevent.spawn(shutdown)", False),
        ("server.stop(); time.sleep(10)", True),
        ("while busy: time.sleep(1)", True),
        ("on_term()", True),
    ],
)
def test_a_python_handler_that_sleeps_first_is_a_delay(tmp_path, body, is_reported):
    code = (
        f"import signal\ndef shutdown():\n  gevent.sleep(10)\n  exit(0)\ndef on_term(*_):\n  {body}"
        "\nsignal.signal(signal.SIGTERM, on_term)\n"
    )
    files = {"a.py": code, "service.yaml": as_yaml(service())}
    found = alarms(judged(tmp_path, "python:3.12", "python a.py", files))
    assert found == (["warning port-closed-while-routed"] if is_reported else [])


TINI = 'ENTRYPOINT ["tini", "--"]'


@pytest.mark.parametrize(
    ("code", "main", "expected"),
    [
        (LISTENS, {"hook": 5, "others": [service()]}, ["warning wrong-stop-signal"]),
        (LISTENS + ON_SIGTERM, {"hook": 5, "others": [service()]}, []),
        (LISTENS, {"hook": "sleep 5; /drain", "others": [service()]}, []),
        (LISTENS, {}, []),
    ],
)
def test_no_handler_under_an_init_is_a_warning_or_else_not_known(tmp_path, code, main, expected):
    assert (
        alarms(judged(tmp_path, "node:22", "node a.js", {"a.js": code}, TINI, **main)) == expected
    )
    text = in_process("check", ".", cwd=tmp_path)
    assert ("Not known" in text.stdout + text.stderr) == (not expected)


@pytest.mark.parametrize(
    ("base", "lines", "expected"),
    [
        ("php:8.3-cli", "RUN docker-php-ext-install pdo", IGNORED),
        ("php:8.3-cli", TINI, ["warning wrong-stop-signal"]),
        ("php:8.3-cli", "RUN docker-php-ext-install pdo pcntl", []),
        ("php:8.3-cli", "ARG MORE\nRUN install-php-extensions $MORE", []),
        ("php:8.3-cli", "RUN ./setup", []),
        ("php:8.3-cli", "COPY --from=corp/php /usr/local /usr/local", []),
        ("debian:12", "RUN apt-get install php-cli", []),
    ],
)
def test_a_php_worker_has_no_handler_without_pcntl(tmp_path, base, lines, expected):
    found = judged(tmp_path, base, "php artisan queue:work --timeout=9", {"setup": "x"}, lines)
    assert alarms(found) == expected
    assert ("need pcntl" in evidence(found)) == bool(expected)
