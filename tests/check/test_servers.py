"""The built-in servers: each one's settings are read where it reads them, and nowhere else."""

from pathlib import Path

import msgspec
import pytest

from lameduck.model import knowledge
from lameduck.model.knowledge import built_in, schema
from lameduck.model.programs import program_name
from tests.support.manifests import deployment, faults, findings, fixed, mounting, obj

KNOWLEDGE = Path(knowledge.__file__).parent
CELERY = ["celery", "-A", "shop", "worker"]
SPRING = "spring.lifecycle.timeout-per-shutdown-phase"
TRAEFIK = "[entryPoints.web.transport.lifeCycle]\ngraceTimeOut = '90s'\n"


def drain_of(files=None, **container):
    """The times that `check` adds up for this container, where they overrun the grace period."""
    found = findings(mounting(files or {}, **container))
    return next((each.evidence[0] for each in found if each.rule == "drain-exceeds-grace"), None)


@pytest.mark.parametrize("file", ["servers", "images", "platforms"])
def test_each_entry_has_a_source_and_a_name_of_its_own(file):
    read = built_in(file)
    entries = [*read.server, *read.image, *read.platform, *read.load_balancer, *read.drainer]
    assert [each.name for each in entries if not each.source] == []
    assert len({(type(each), each.name) for each in entries}) == len(entries)


@pytest.mark.parametrize("file", sorted(KNOWLEDGE.rglob("*.toml")), ids=lambda file: file.stem)
def test_the_built_in_entries_pass_the_checks_that_a_users_entries_get(file):
    """Their patterns are not compiled when a command loads them."""
    read = msgspec.toml.decode(file.read_bytes(), type=schema.KnowledgeFile)
    assert any(msgspec.structs.astuple(read))


def test_only_the_uvicorn_command_reads_its_variables():
    env = {"UVICORN_TIMEOUT_GRACEFUL_SHUTDOWN": "90"}
    assert "90s" in drain_of(command=["uvicorn", "app:app"], env=env)
    assert drain_of(command=["fastapi", "run", "app.py"], env=env) is None


def test_a_server_without_a_handler_has_a_cure():
    servers = built_in("servers").server
    assert [each.name for each in servers if each.no_handler and not each.how_to_drain] == []


@pytest.mark.parametrize(
    ("container", "name"),
    [
        ({"command": [*CELERY, "--soft-time-limit=20", "--time-limit=90"]}, "--time-limit"),
        ({"command": [*CELERY, "--time-limit=90", "--soft-time-limit=20"]}, "--time-limit"),
        ({"command": [*CELERY, "--time-limit=5", "--time-limit", "90"]}, "--time-limit"),
        ({"command": CELERY, "env": {"CELERY_TASK_TIME_LIMIT": "90"}}, "CELERY_TASK_TIME_LIMIT"),
        ({"command": ["sh", "-c", "exec uwsgi --worker-reload-mercy 90"]}, "--worker-reload-mercy"),
        ({"command": ["huey_consumer", "a.huey", "-g", "TERM", "-t", "90"]}, "-t"),
        ({"image": "gce-proxy", "args": ["-term_timeout=90s"]}, "-term_timeout"),
        (
            {"image": "linkerd/proxy", "env": {"LINKERD2_PROXY_SHUTDOWN_GRACE_PERIOD": "90s"}},
            "LINKERD2_PROXY_SHUTDOWN_GRACE_PERIOD",
        ),
        ({"args": ["--drain-timeout=90s"], "env": {"APP_DRAIN_TIMEOUT": "5s"}}, "--drain-timeout"),
        ({"env": {"GRACEFUL_TIMEOUT": "90"}}, "GRACEFUL_TIMEOUT"),
    ],
    ids=str,
)
def test_a_drain_of_90_seconds_in_a_flag_or_a_variable(container, name):
    assert drain_of(**container) == f"90s ({name})"


@pytest.mark.parametrize(
    ("command", "file", "text", "name"),
    [
        ("gunicorn", "gunicorn.conf.py", "graceful_timeout = 90  # why\n", "graceful_timeout"),
        ("gunicorn -c /etc/web/a.py", "a.py", "graceful_timeout: int = 90", "graceful_timeout"),
        ("celery worker", "a.py", "app.conf.task_time_limit = 90", "task_time_limit"),
        (
            "uwsgi",
            "a.ini",
            "[uwsgi]\n master\n  worker-reload-mercy = 90 ; a",
            "worker-reload-mercy",
        ),
        ("php-fpm", "a.conf", "[global]\nprocess_control_timeout = 90s", "process_control_timeout"),
        ("httpd", "a.conf", "gracefulshutdowntimeout 90", "gracefulshutdowntimeout"),
        ("puma", "puma.rb", "worker_shutdown_timeout(90)", "worker_shutdown_timeout"),
        ("nginx", "a", "user a; worker_shutdown_timeout '90s';", "worker_shutdown_timeout"),
        ("caddy", "Caddyfile", "{\n\tgrace_period 90s\n}", "grace_period"),
        ("caddy", "a.json", '{"apps": {"http": {"grace_period": 90000000000}}}', "grace_period"),
        ("traefik", "traefik.toml", TRAEFIK, "graceTimeOut"),
        ("sidekiq -C config/../a.yml", "sidekiq.yml", ":timeout: 90", "timeout"),
        ("sidekiq -C a.yml", "a.yml", "a: &a {timeout: 90}\nproduction: *a", "timeout"),
        ("squid", "squid.conf", "shutdown_lifetime 90 seconds", "shutdown_lifetime"),
        ("squid", "squid.conf", "shutdown_lifetime 1.5 minutes", "shutdown_lifetime"),
        ("redis-server", "redis.conf", "shutdown-timeout 90", "shutdown-timeout"),
        ("fluent-bit", "a.conf", "[SERVICE]\n    Grace 90", "Grace"),
        ("java", "application.properties", f"! a\n{SPRING} : \\\n  90s\r\n", SPRING),
        ("java", "application.yml", f"---\n{SPRING}: 90s\n---\n{SPRING}: 1s", SPRING),
        ("serve", "a.toml", "[http]\nshutdown_timeout = 90", "shutdown_timeout"),
        ("serve", "a.conf", "shutdown_timeout = 90s", "shutdown_timeout"),
    ],
)
def test_a_drain_of_90_seconds_in_a_config_file(command, file, text, name):
    assert drain_of({file: text}, command=command.split()) == f"90s ({name})"


@pytest.mark.parametrize(
    "container",
    [
        {"command": CELERY, "env": {"PASSWORD_RESET_TIME_LIMIT": "300"}},
        {"command": CELERY, "env": {"TIME_LIMIT": "300"}},
        {"command": ["sidekiq"], "env": {"TIMEOUT": "300", "T": "300"}},
        {"command": ["sidekiq"], "files": {"database.yml": "production:\n  timeout: 5000\n"}},
        {"command": ["sidekiq"], "files": {"sidekiq.yml": "redis:\n  timeout: 300\n"}},
        {"command": ["gunicorn"], "files": {"gunicorn.py": "'''\ngraceful_timeout = 90\n'''"}},
        {"command": ["gunicorn"], "env": {"CELERY_TASK_TIME_LIMIT": "300"}},
        {"command": ["squid"], "files": {"squid.conf": "shutdown_lifetime 500 milliseconds"}},
        {"command": ["php", "artisan", "queue:work", "--once"]},
        {"command": ["php", "artisan", "queue:work", "--once", "--timeout=90"]},
        {"command": ["haproxy"], "env": {"GRACE": "300s"}},
        {"image": "nginx", "env": {"SPRING_LIFECYCLE_TIMEOUTPERSHUTDOWNPHASE": "300s"}},
        {"args": ["--drain-timeout=5s"], "env": {"APP_DRAIN_TIMEOUT": "300s"}},
    ],
    ids=str,
)
def test_what_the_program_does_not_read_is_not_its_drain(container):
    assert drain_of(**container) is None


def test_an_unrelated_variable_does_not_make_the_fix_raise_the_grace_period(tmp_path):
    worker = deployment(command=CELERY, env={"PASSWORD_RESET_TIME_LIMIT": "300"})
    text, _ = fixed(tmp_path / "worker.yaml", worker)
    assert b"terminationGracePeriodSeconds" not in text


@pytest.mark.parametrize("suffix", ["yaml", "json", "toml", "ini", "properties", "py", "conf"])
@pytest.mark.parametrize(
    "text",
    ["shutdown: [", "[" * 5000 + "drain", "drain = '\\d\0", "drain: &a [*a]", "=drain\n a\n b"],
    ids=lambda text: repr(text[:12]),
)
def test_a_file_that_does_not_parse_gives_no_setting(suffix, text):
    assert drain_of({f"a.{suffix}": text}) is None


def test_ingress_nginx_reads_the_config_map_that_its_flag_names():
    settings = obj("ConfigMap", data={"worker-shutdown-timeout": "10s"})
    args = ["--configmap=default/web", "--post-shutdown-grace-period=90"]
    controller = deployment(image="registry.k8s.io/ingress-nginx/controller:v1", args=args)
    assert faults([settings, controller]) == set()
    assert faults(controller) == {"warning drain-exceeds-grace"}


def test_spring_boot_s_nested_yaml_can_turn_its_drain_off():
    files = {"application.yml": "server:\n  shutdown: immediate\n"}
    assert faults(mounting(files, command=["java", "App"])) == {"warning wrong-stop-signal"}


@pytest.mark.parametrize(
    ("image", "command", "is_apache"),
    [
        ("busybox:1.36", ["httpd", "-f"], False),
        ("busybox:1.36", ["sh", "-c", "exec httpd -f"], False),
        ("shop/web", ["/bin/busybox", "httpd", "-f"], False),
        ("shop/web", ["httpd", "-f", "-p", "8080"], False),
        ("debian", ["httpd", "-DFOREGROUND"], True),
    ],
)
def test_busybox_s_httpd_is_not_apache(image, command, is_apache):
    expected = {"error wrong-stop-signal"} if is_apache else set()
    assert faults(deployment(image=image, command=command)) == expected


def test_a_process_of_busybox_s_httpd_is_not_named_after_apache():
    assert program_name(["busybox", "httpd", "-f"]) == "busybox"
