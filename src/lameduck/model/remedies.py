"""Texts that tell the user how to fix a shutdown fault, each shared by several findings.

The test suite applies this advice exactly as it is printed. Advice for one particular server is in
that server's entry in knowledge/servers/.
"""

import re

from lameduck.model.words import with_code

_GRACE_TO_SET = r"(?m)(?<=^    terminationGracePeriodSeconds: )\d+$"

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

READ_THE_KILLED_LOG = (
    "Look in the container's log for whether the program began to shut down. If it did not, make "
    "sure that it receives and handles its stop signal. If it is only slow, raise "
    "terminationGracePeriodSeconds."
)

EXEC_SKIPS_THE_REST = "Any later commands of the script would then never run."
DROP_THE_PIPE = "Drop the pipe, or in bash write `> >(tee FILE)`, and start it with `exec`."
ROOM_FOR_THE_HOOK = "Shorten the hook, or raise the grace period:"
ROOM_FOR_THE_DRAIN = "Make the program stop sooner, or raise the grace period:"
MORE_GRACE = "Raise the grace period:"


def sleep_first(seconds: int) -> str:
    """Return advice to put `sleep SECONDS` at the start of a preStop hook that stops a server."""
    return (
        "The preStop hook itself tells the server to stop, so only a wait before that is a delay. "
        f"Begin the hook with `sleep {seconds}`, and add {seconds}s to the grace period."
    )


def exec_before(program: str) -> str:
    """Return the advice to start the program with `exec`."""
    return f"Put `exec` before {program}, so that it replaces the shell."


def exec_or_forward(program: str) -> str:
    """Return advice to start a program with `exec`, or have its shell forward the stop signal."""
    return f"Start {program} with `exec`. {EXEC_SKIPS_THE_REST} {SHELL_FORWARDS_AND_WAITS}"


def without_launcher(launcher: str) -> str:
    """Return the advice to start the app without a launcher such as npm."""
    return f"Start the app itself, as in `node server.js`, without {launcher}."


def trap(signal: str) -> str:
    """Return the advice for a shell script that has no handler for the stop signal."""
    return with_code(
        "End a script with `exec` and its main program. If it has none, trap the signal in a "
        "shell, and wait in a way that it can interrupt:",
        f"trap 'exit 0' {signal.removeprefix('SIG')}; sleep infinity & wait",
    )


def php_extension(name: str) -> str:
    """Return advice on adding a PHP extension to an image that is built on the official one."""
    return f"Install the extension in the Dockerfile:\n\n    RUN docker-php-ext-install {name}"


def python_handler(signal: str) -> str:
    """Return the advice for a Python program that has no handler for the stop signal."""
    return with_code(
        "Install a handler in the main thread. When `stopping` is set, finish the work in hand and "
        "exit, and wait with `stopping.wait(SECONDS)` in place of `time.sleep`:",
        f"""
        stopping = threading.Event()
        # `set` runs in a thread, since the `wait` that was interrupted may hold its lock.
        signal.signal(signal.{signal}, lambda *_: threading.Thread(target=stopping.set).start())
        """,
    )


def graceful_signal(signal: str, *, is_official: bool) -> str:
    """Return the advice to set the image's STOPSIGNAL to `signal`.

    If `is_official` is true, the advice also suggests the server's official image, which already
    sets it.
    """
    prose = ", or use a current official one, which does" if is_official else ""
    return stop_signal(f"Set the signal in the image{prose}:", signal)


def signal_from_a_command(received: str, graceful: str) -> str:
    """Return advice to wrap a container's command in a shell that translates its stop signal.

    The shell traps the signal `received`, and sends the program `graceful` instead.
    """
    old, new = received.removeprefix("SIG"), graceful.removeprefix("SIG")
    return with_code(
        "If you cannot change the image and it has a shell, give the container this `command`, "
        "with the image's ENTRYPOINT and CMD as its `args`:",
        f"""
        command:
          - sh
          - -c
          - |
            trap 'kill -{new} $pid' {old}
            "$@" & pid=$!
            wait $pid; wait $pid
          - sh
        """,
    )


def signal_from_a_hook(signal: str, sleep: int) -> str:
    """Return the advice to send `signal` to PID 1 from a preStop hook, after `sleep` seconds.

    The kubelet's own stop signal still follows, so this suits only a server whose graceful shutdown
    is not cut short by that second signal.
    """
    script = f"kill -{signal.removeprefix('SIG')} 1"
    if sleep:
        script = f"sleep {sleep}; {script}"
    return with_code(
        "If you cannot change the image, send it from a hook:",
        f"""
        lifecycle:
          preStop:
            exec:
              command: [sh, -c, "{script}"]
        """,
    )


def signal_only_the_child(init: str, program: str) -> str:
    """Return advice to make an init such as dumb-init signal `program` but not its workers."""
    effect = f"{init} signals {program}'s workers too, and they die of it with their work."
    return f"{effect} {single_child(init)}"


def single_child(init: str) -> str:
    """Return advice on making `init`, such as tini, signal its child and not a process group."""
    if init == "dumb-init":
        return "Start it as `dumb-init --single-child`, or set `DUMB_INIT_SETSID=0` in `env`."
    return f"Start {init} without `-g`."


def measure_the_stop(grace: int) -> str:
    """Return advice for a container that was killed although its grace period is over the default.

    It tells the user to read the log, and to time the shutdown in a rehearsal with a much longer
    grace period. `grace` is that longer period, in seconds.
    """
    return (
        "More grace is not advised: the grace period is already above the default, and nothing "
        "shows that this stop would end. Look in the log for what it waits for. If that is work "
        f"which does end, measure it by rehearsing once with `--grace {grace}`."
    )


def signal_for_the_hook(signal: str) -> str:
    """Return advice to remove a preStop hook that sends `signal`, and set a STOPSIGNAL instead."""
    prose = "Drop the hook, and let the kubelet send the signal. Set it in the image:"
    return stop_signal(prose, signal)


def pre_stop_sleep(prose: str, seconds: int) -> str:
    """Return the text `prose`, followed by the YAML of a preStop hook that sleeps for `seconds`."""
    return with_code(
        prose,
        f"""
        lifecycle:
          preStop:
            sleep: {{seconds: {seconds}}}
        """,
    )


def stop_signal(prose: str, signal: str) -> str:
    """Return the text `prose`, followed by a Dockerfile's STOPSIGNAL line for `signal`."""
    return with_code(prose, f"STOPSIGNAL {signal}")


def grace_period(prose: str, seconds: int) -> str:
    """Return the text `prose`, followed by the YAML that sets a grace period of `seconds`."""
    return with_code(prose, f"terminationGracePeriodSeconds: {seconds}")


def grace_advised_in(cure: str) -> int:
    """Return the grace period that the YAML in a cure sets, or 0 if it sets none."""
    return max(map(int, re.findall(_GRACE_TO_SET, cure)), default=0)


def with_grace_period(cure: str, seconds: int) -> str:
    """Return a cure with `seconds` in place of the grace period that its YAML sets, if any."""
    return re.sub(_GRACE_TO_SET, str(seconds), cure)
