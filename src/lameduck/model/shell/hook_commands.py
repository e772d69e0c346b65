"""Recognise what one command of a preStop hook does: sleep, signal, stop a server or retry."""

import re
from collections.abc import Sequence

from msgspec import Struct

from lameduck.model import knowledge
from lameduck.model.durations import duration_or_none
from lameduck.model.signals import SIGTERM, signal_named
from lameduck.model.stop import NEVER

KILL_COMMANDS = ("kill", "pkill", "killall")
PID_1 = "1"

_INTERPRETED_SLEEPS = {
    r"python[\d.]* -c (?:import time\s*;\s*time\.|from time import sleep\s*;\s*)sleep\(NUMBER\)": 1,
    r"node (?:-e|--eval) setTimeout\(\s*(?:\(\)\s*=>|function\s*\(\))\s*\{\s*\},NUMBER\)": 0.001,
    r"(?:ruby -e|perl -e|php -r) sleep[ (]NUMBER\)?": 1,
}
_CONTROL_SUFFIX = r"[-_]?(?:ctl|cli|admin|server)?(?:\.sh)?$"
_STOP_VERB = r"(?:quit|stop|stop_app|shutdown)"
_CONTROLLED = {"pg": "postgres", "apache": "httpd", "apache2": "httpd", "catalina": "tomcat"}
# Bitnami's libos.sh: `retry_while COMMAND [TRIES] [SECONDS]`, with 12 tries 5s apart by default.
_BITNAMI_RETRY, _BITNAMI_RETRY_DEFAULTS = "retry_while", ("12", "5")
_TIMEOUT_FLAG = r"--?(?:[a-z]+-)?(?:timeout|max-wait)[= ]([0-9]{1,4}[smh]|[0-9]{1,3})(?!\S)"
_HTTP_CLIENTS = ("curl", "wget")
# Spring Boot's actuator, Envoy and the Cloud SQL proxy, and Prometheus.
_QUIT_URL = (
    r"(?:localhost|127\.0\.0\.1)(:[0-9]+)/(?:actuator/shutdown|quitquitquit|-/quit)(?![\w/-])"
)


class StopRequest(Struct, frozen=True):
    """A command of a preStop hook that signals a process, or tells a server to stop."""

    target: str
    """What is told to stop: a PID such as "1", a port such as ":8080", or a name such as "nginx".

    It may also be shell text that gives a PID, such as `$(pidof nginx)`.
    """
    signal: str | None
    """The signal that is sent, such as "SIGQUIT" for `nginx -s quit`.

    For some known commands that send no signal, it is a phrase such as "a drain request". It is
    None for any other order to stop, such as `kong quit`.
    """
    after: float | None = 0.0
    """The seconds that pass before the request takes effect, or None if that is unknown."""


def sleep_seconds(words: Sequence[str]) -> float | None:
    """Return how long `sleep` waits with these arguments, or None if they are not durations."""
    if any(word.startswith("inf") for word in words):
        return NEVER
    parts = [None if re.search(r"[a-z].", word) else duration_or_none(word) for word in words]
    return sum(filter(None, parts)) if parts and None not in parts else None


def interpreted_sleep(line: str) -> float | None:
    """Return the seconds that a Python, Node, Ruby, Perl or PHP one-liner sleeps.

    Return None if the line is not recognised as a plain sleep.
    """
    for form, unit in _INTERPRETED_SLEEPS.items():
        if found := re.fullmatch(rf"{form}[\s;]*".replace("NUMBER", r" *(\d+(?:\.\d+)?) *"), line):
            return float(found[1]) * unit
    return None


def signal_sent(name: str, arguments: Sequence[str]) -> str | None:
    """Return the signal that a command such as `kill` or `nginx -s quit` sends, or None if none.

    For a known server's command that sends no signal, return a phrase such as "a drain request".
    """
    if name not in KILL_COMMANDS:
        line, commands = " ".join((name, *arguments)), knowledge.current().stop_commands
        return next((signal for pattern, signal in commands if re.match(pattern, line)), None)
    if "-0" in arguments or re.match(r"-[sn] 0 ", " ".join(arguments)):
        return None
    options = (
        word
        for before, word in zip(("", *arguments), arguments[:-1], strict=False)
        if word.startswith("-") or before in ("-s", "-n", "--signal")
    )
    spellings = (word.lstrip("-").removeprefix("signal=") for word in options)
    return next(filter(None, map(signal_named, spellings)), SIGTERM)


def stop_request(name: str, arguments: Sequence[str]) -> StopRequest | None:
    """Return the signal or the order to stop that a command gives a process, or None if none.

    `name` is the command's program, without its folder. Only common forms are recognised, such as
    `kill`, a `stop` or `quit` subcommand, and a request to a known shutdown URL.
    """
    signal = signal_sent(name, arguments)
    if name in KILL_COMMANDS:
        return StopRequest(arguments[-1], signal) if signal and arguments else None
    stem = re.sub(_CONTROL_SUFFIX, "", name, count=1)
    target, line = _CONTROLLED.get(stem, stem), " ".join(arguments)
    if name in _HTTP_CLIENTS and (found := re.search(_QUIT_URL, line)):
        return StopRequest(found[1], signal)
    if found := re.fullmatch(r"(?:service|systemctl) (?:(\S+) stop|stop (\S+))", f"{name} {line}"):
        return StopRequest(found[1] or found[2], None)
    # The verb follows only options and their values, so `contour envoy shutdown` is no such order.
    if not re.match(rf"(?i)(?:-\S+ (?:\S+ )??){{0,12}}{_STOP_VERB}(?: |$)", line):
        return StopRequest(target, signal) if signal else None
    # `kong quit --wait 15` goes on serving for that long first.
    if delay := re.search(r"(?:--wait|--\S*delay|--\S*sleep|(?<=quit )-w)[= ](\S+)", line):
        return StopRequest(target, signal, duration_or_none(delay[1]))
    return StopRequest(target, signal)


def stated_limit(name: str, arguments: Sequence[str]) -> float | None:
    """Return the time limit, in seconds, that a command's arguments give it, or None if none.

    `name` is the command's program. `--timeout 30` gives 30. A helper such as `retry 5 2` gives its
    tries times its pause, here 10. For an HTTP client such as curl, timeouts are ignored, and only
    retries count: `--retry 5 --retry-delay 2` gives 10.
    """
    line, counts = " ".join(arguments), tuple(arguments[1:])
    if name in _HTTP_CLIENTS:
        # The timeout of one request says nothing of how long the answer should take.
        tries, pause = (
            re.search(rf"--retry{each} ([0-9]{{1,4}})\b", line) for each in ("", "-delay")
        )
        return int(tries[1]) * int(pause[1]) if tries and pause else None
    if name == _BITNAMI_RETRY:
        counts += _BITNAMI_RETRY_DEFAULTS[len(counts) :]
    elif not re.search(r"retry|poll|wait_?(?:until|while)", name):
        counts = ()
    elif not all(map(str.isdecimal, counts)):
        counts = tuple(arguments[:2])
    if len(counts) == 2 and all(re.fullmatch(r"[0-9]{1,4}", each) for each in counts):
        return int(counts[0]) * int(counts[1])
    flag = re.search(_TIMEOUT_FLAG, line.replace("-t ", "--timeout ") if "wait" in name else line)
    return duration_or_none(flag[1]) if flag else None
