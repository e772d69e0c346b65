"""The known servers. Each fact is measured by the tests, or read in the source named."""

from lameduck.model import remedies
from lameduck.model.servers.server import Proxy, Server

_MEASURED = "measured in tests/rehearse/test_real_servers.py"
_TERM, _TERM_OR_INT = ("SIGTERM",), ("SIGTERM", "SIGINT")

WEB_SERVERS = (
    Server(
        "gunicorn",
        source=f"gunicorn/arbiter.py; {_MEASURED}",
        graceful=_TERM,
        abrupt={"SIGINT": "aborts its workers", "SIGQUIT": "aborts its workers"},
        drain_limit="--graceful-timeout {seconds}",
        drain=("graceful-timeout",),
        default_drain=30,
        how_to_queue_less=remedies.GUNICORN_THREADS,
    ),
    Server(
        "uvicorn",
        source=f"uvicorn/server.py; {_MEASURED}",
        graceful=_TERM_OR_INT,
        drain_limit="--timeout-graceful-shutdown {seconds}",
        drain=("timeout-graceful-shutdown",),
        reraises=True,
    ),
    Server(
        "uwsgi",
        source="unbit/uwsgi 2.0.30: core/master.c, core/uwsgi.c",
        abrupt={"SIGTERM": "reloads (in 2.0, without die-on-term), or stops without draining"},
        drains_if_given="gracefully_kill_them_all",
        drain=("worker-reload-mercy",),
        how_to_drain=remedies.UWSGI_SIGNAL_HOOK,
    ),
    Server(
        "httpd",
        source="httpd.apache.org/docs/2.4/stopping.html; docker-library/httpd",
        aliases=("apache2", "httpd-foreground", "apache2-foreground"),
        images=("httpd", "php:apache"),
        graceful=("SIGWINCH",),
        abrupt={"SIGTERM": "kills its children at once"},
        image_stop_signal="SIGWINCH",
        drain_limit="GracefulShutdownTimeout {seconds}",
        drain=("GracefulShutdownTimeout",),
    ),
    Server(
        "php-fpm",
        source="php/php-src: sapi/fpm/fpm/fpm_process_ctl.c; docker-library/php",
        images=("php:fpm",),
        graceful=("SIGQUIT",),
        image_stop_signal="SIGQUIT",
        drain=("process_control_timeout",),
        drain_limit="process_control_timeout = {seconds}s",
        drains_only_if_set=True,
        how_to_drain=remedies.PHP_FPM_TIMEOUT,
    ),
    Server(
        "puma",
        source="puma/puma: lib/puma/configuration.rb, lib/puma/launcher.rb",
        graceful=_TERM_OR_INT,
        drain_limit="force_shutdown_after {seconds}",
        drain=("worker_shutdown_timeout", "force_shutdown_after"),
        reraises=True,
    ),
    Server(
        "node",
        source=_MEASURED,
        catches_unasked=True,
        how_to_drain=remedies.NODE_HANDLER,
        how_to_exit=remedies.NODE_HANDLER,
    ),
    Server(
        "java",
        source="spring-projects/spring-boot: ServerProperties.java, LifecycleProperties.java",
        how_to_drain=remedies.JAVA_SHUTDOWN_HOOK,
    ),
    Server("flask", source=_MEASURED, no_handler=True, how_to_drain=remedies.FLASK_UNDER_GUNICORN),
    Server(
        "http.server",
        source="measured in tests/rehearse/test_traps.py",
        no_handler=True,
        how_to_drain=remedies.REPLACE_HTTP_SERVER,
    ),
)

PROXIES = (
    Server(
        "nginx",
        source=f"nginx.org/en/docs/control.html; nginx/docker-nginx 3fb70dd; {_MEASURED}",
        aliases=("openresty",),
        images=(
            "nginx",
            "nginxinc/nginx-unprivileged",
            "nginx/nginx-unprivileged",
            "chainguard/nginx",
            "openresty/openresty",
        ),
        graceful=("SIGQUIT",),
        abrupt={"SIGTERM": "drops its connections", "SIGINT": "drops its connections"},
        image_stop_signal="SIGQUIT",
        # OpenResty's versions have four parts, and its images have long set it.
        tags_without_it=r"(?![0-9]+(?:\.[0-9]+){3})1\.(?:1[0-7]|[0-9]|19\.[0-4])(?![0-9])",
        drain_limit="worker_shutdown_timeout {seconds}s;",
        drain=("worker_shutdown_timeout",),
        proxy=Proxy.IN_FRONT,
    ),
    Server(
        "nginx-ingress-controller",
        source="kubernetes/ingress-nginx: cli-arguments.md, controller/config/config.go",
        images=("ingress-nginx/controller",),
        graceful=_TERM,
        delay=("shutdown-grace-period",),
        drain=("worker-shutdown-timeout",),
        default_drain=240,
    ),
    Server(
        "haproxy",
        source=f"haproxy/doc/management.txt, configuration.txt; {_MEASURED}",
        images=("haproxy",),
        graceful=("SIGUSR1",),
        abrupt={"SIGTERM": "drops its connections, or as a lone PID 1 does nothing"},
        image_stop_signal="SIGUSR1",
        drain_limit="hard-stop-after {seconds}s",
        delay=("grace",),
        drain=("hard-stop-after",),
        unit=0.001,
        proxy=Proxy.IN_FRONT,
    ),
    Server(
        "envoy",
        source="envoyproxy/envoy: docs/root/intro/arch_overview/operations/draining.rst",
        images=("envoyproxy/envoy", "envoyproxy/envoy-distroless"),
        abrupt={"SIGTERM": "closes its connections at once"},
        how_to_drain=remedies.ENVOY_DRAIN_HOOK,
        proxy=Proxy.BEHIND,
    ),
    Server(
        "traefik",
        source="traefik/traefik: pkg/config/static/static_config.go",
        images=("traefik",),
        graceful=_TERM_OR_INT,
        delay=("requestAcceptGraceTimeout",),
        drain=("lifeCycle.graceTimeOut", "graceTimeOut"),
        default_drain=10,
    ),
    Server(
        "caddy",
        source="caddyserver/caddy: sigtrap_posix.go, modules/caddyhttp/app.go",
        images=("caddy",),
        graceful=_TERM_OR_INT,
        abrupt={"SIGQUIT": "exits at once"},
        drain_limit="grace_period {seconds}s",
        delay=("shutdown_delay",),
        drain=("grace_period",),
        proxy=Proxy.IN_FRONT,
    ),
    Server(
        "istio-proxy",
        source="istio/api: mesh/v1alpha1/proxy.proto",
        images=("istio/proxyv2", "proxyv2"),
        graceful=_TERM_OR_INT,
        # It goes on serving for all of this time, however idle it is.
        delay=("terminationDrainDuration",),
        default_delay=5,
        proxy=Proxy.BEHIND,
    ),
    Server(
        "linkerd-proxy",
        source="linkerd/linkerd2-proxy: linkerd/app/src/env.rs",
        images=("linkerd/proxy",),
        graceful=_TERM_OR_INT,
        drain=("shutdown-grace-period",),
        proxy=Proxy.BEHIND,
    ),
    Server(
        "cloud-sql-proxy",
        source="GoogleCloudPlatform/cloud-sql-proxy: cmd/root.go; v1 cmd/cloud_sql_proxy",
        aliases=("cloud_sql_proxy", "alloydb-auth-proxy"),
        images=("cloud-sql-proxy", "gce-proxy", "alloydb-auth-proxy"),
        delay=("min-sigterm-delay",),
        drain=("max-sigterm-delay", "term_timeout"),
        proxy=Proxy.BEHIND,
    ),
    Server(
        "pgbouncer",
        source="pgbouncer/pgbouncer: doc/usage.md",
        images=("pgbouncer",),
        second_signal_aborts=True,
        proxy=Proxy.BEHIND,
    ),
    Server(
        "coredns",
        source="coredns/coredns: plugin/health",
        images=("coredns/coredns", "coredns"),
        delay=("lameduck",),
    ),
)

WORKERS = (
    Server(
        "celery",
        source="celery/apps/worker.py",
        title="[celeryd",
        graceful=_TERM_OR_INT,
        abrupt={"SIGQUIT": "abandons its tasks"},
        drain=("time-limit", "soft-time-limit"),
        runs_jobs_as="worker",
    ),
    Server(
        "rq",
        source="rq/rq: rq/worker/base.py",
        title="rq:worker",
        graceful=_TERM_OR_INT,
        runs_jobs_as="worker",
    ),
    Server(
        "sidekiq",
        source="sidekiq/sidekiq: lib/sidekiq/cli.rb, lib/sidekiq/config.rb",
        graceful=_TERM_OR_INT,
        drain=("t", "timeout"),
        default_drain=25,
        runs_jobs_as="",
    ),
    Server(
        "concourse",
        source="concourse/concourse: worker/beacon.go; concourse/concourse-docker",
        images=("concourse/concourse",),
        graceful=("SIGUSR2", "SIGUSR1"),
        abrupt={"SIGTERM": "exits, and its builds are lost"},
        image_stop_signal="SIGUSR2",
        drain=("connection-drain-timeout",),
        runs_jobs_as="worker",
    ),
    Server(
        "gitlab-runner",
        source="gitlabhq/gitlab-runner: docs/commands/_index.md",
        graceful=("SIGQUIT",),
        abrupt={"SIGTERM": "aborts its builds"},
        image_stop_signal="SIGQUIT",
        runs_jobs_as="run",
    ),
)

STORES = (
    Server(
        "postgres",
        source="docker-library/postgres: Dockerfile-debian.template",
        images=("postgres",),
        graceful=("SIGINT", "SIGTERM"),
        image_stop_signal="SIGINT",
    ),
    Server(
        "redis-server",
        source="redis/redis: redis.conf",
        images=("redis",),
        graceful=_TERM_OR_INT,
        drain=("shutdown-timeout",),
    ),
    Server(
        "fluent-bit",
        source="fluent/fluent-bit-docs: service-section.md",
        images=("fluent/fluent-bit", "fluent-bit"),
        graceful=_TERM,
        drain=("grace",),
        default_drain=5,
    ),
)

SERVERS = (*WEB_SERVERS, *PROXIES, *WORKERS, *STORES)

# These name their framework, so they hold for any program that is given them: Spring Boot's and
# ASP.NET's, then gunicorn's and uvicorn's when the image's entrypoint starts those. Each has the
# unit of a bare number, in seconds.
SELF_EXPLAINING_DRAINS = {
    "timeout-per-shutdown-phase": 0.001,
    "SHUTDOWNTIMEOUTSECONDS": 1.0,
    "graceful-timeout": 1.0,
    "timeout-graceful-shutdown": 1.0,
    "CELERY_TASK_TIME_LIMIT": 1.0,
}
SPRING_DEFAULT_DRAIN = 30
