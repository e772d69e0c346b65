"""Changes to code and configuration that cures quote. The tests apply them as they are printed."""

from lameduck.model.words import with_code

NODE_HANDLER = with_code(
    "Give Node this handler, in place of any other. `server.close()` alone leaves busy "
    "keep-alive connections open, and any timer keeps the process alive:",
    """
    process.on('SIGTERM', () => {
      server.prependListener('request', (req, res) =>
        res.setHeader('Connection', 'close'));
      server.close(() => process.exit(0));
      setInterval(() => server.closeIdleConnections(), 100);
    });
    """,
)

JAVA_SHUTDOWN_HOOK = (
    "The JVM exits as soon as its shutdown hooks return. In Spring Boot set "
    "`server.shutdown=graceful` (the default from 3.4). Elsewhere add a hook that makes each "
    "answer carry `Connection: close`, and returns once no request is running."
)

FLASK_UNDER_GUNICORN = with_code(
    "Flask's development server cannot drain. Serve the app with one that can:",
    "gunicorn --threads 8 MODULE:app",
)

REPLACE_HTTP_SERVER = (
    "Python's http.server cannot drain and is not meant for production. Serve files with nginx, "
    "or an application with gunicorn."
)

GUNICORN_THREADS = (
    "Requests wait in that queue when every worker is busy: with `--threads 8`, or more "
    "`--workers`, a shorter sleep will do."
)

UWSGI_SIGNAL_HOOK = with_code(
    "Make SIGTERM drain it, with this in its configuration. Its `http` router needs 2.0.27:",
    """
    master = true
    hook-master-start = unix_signal:15 gracefully_kill_them_all
    """,
)

PHP_FPM_TIMEOUT = with_code(
    "Stop it with SIGQUIT, as the official image does, and give its workers time in `[global]`:",
    "process_control_timeout = 20s",
)

ENVOY_DRAIN_HOOK = (
    "Envoy drains only when its admin port is asked to. In a preStop hook, POST to "
    "`/drain_listeners?graceful` and then sleep for as long as a request takes."
)

SHELL_FORWARDS_AND_WAITS = with_code(
    "If the shell must stay, forward the signal and wait twice, since the trap interrupts the "
    "first `wait`:",
    """
    trap 'kill -TERM $pid' TERM
    app & pid=$!
    wait $pid; wait $pid
    """,
)

SHELL_WAITS_INTERRUPTIBLY = (
    "A shell runs its trap only when the current command has ended. Write a long wait as "
    "`sleep 60 & wait`, which the signal interrupts."
)

OR_HOLD_IT = (
    "For jobs that no grace period covers, the controller's busy-pods guard holds a pod until it "
    "is idle: see docs/busy-pods.md."
)

DETACH_THE_JOB = (
    "On containerd a hook lasts until its background jobs close their output. To leave one "
    "running, end it with `>/dev/null 2>&1 &`."
)

DROP_THE_PIPE = "Drop the pipe, or in bash write `> >(tee FILE)`, and start it with `exec`."
ROOM_FOR_THE_HOOK = "Shorten the hook, or make room for it:"
ROOM_FOR_THE_DRAIN = "Shorten the drain, or make room for it:"
MORE_GRACE = "Raise the grace period:"


def exec_before(program: str) -> str:
    return f"Put `exec` before {program}, so that it replaces the shell."


def exec_or_forward(program: str) -> str:
    return f"Start {program} with `exec`. {SHELL_FORWARDS_AND_WAITS}"


def without_launcher(launcher: str) -> str:
    return f"Start the app itself, as in `node server.js`, without {launcher}."


def trap(signal: str) -> str:
    return with_code(
        "End a script with `exec` and its main program. If it has none, trap the signal in a "
        "shell, and wait in a way that it can interrupt:",
        f"trap 'exit 0' {signal.removeprefix('SIG')}; sleep infinity & wait",
    )


def graceful_signal(signal: str, *, is_official: bool) -> str:
    prose = ", or use a current official one, which does" if is_official else ""
    return stop_signal(f"Set the signal in the image{prose}:", signal)


def signal_for_the_hook(signal: str) -> str:
    prose = "Drop the hook, and let the kubelet send the signal. Set it in the image:"
    return stop_signal(prose, signal)


def pre_stop_sleep(prose: str, seconds: int) -> str:
    return with_code(
        prose,
        f"""
        lifecycle:
          preStop:
            sleep: {{seconds: {seconds}}}
        """,
    )


def stop_signal(prose: str, signal: str) -> str:
    return with_code(prose, f"STOPSIGNAL {signal}")


def grace_period(prose: str, seconds: int) -> str:
    return with_code(prose, f"terminationGracePeriodSeconds: {seconds}")
