"""Signal names and numbers as a Linux container has them, whatever system lameduck runs on."""

from lameduck.model.errors import LameduckError

SIGTERM = "SIGTERM"
SIGKILL = "SIGKILL"

_CLASSIC = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP "
    "TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
)
NUMBERS = {
    **{f"SIG{name}": number for number, name in enumerate(_CLASSIC.split(), start=1)},
    "SIGRTMIN": 34,
    **{f"SIGRTMIN+{offset}": 34 + offset for offset in range(1, 16)},
    **{f"SIGRTMAX-{offset}": 64 - offset for offset in range(1, 15)},
    "SIGRTMAX": 64,
}
NAMES = {number: name for name, number in NUMBERS.items()}
_BY_SPELLING = {
    spelling: name
    for name, number in NUMBERS.items()
    for spelling in (name, name.removeprefix("SIG"), str(number))
} | {
    prefix + old: name
    for old, name in {"IOT": "SIGABRT", "CLD": "SIGCHLD", "POLL": "SIGIO"}.items()
    for prefix in ("", "SIG")
}


def signal_named(text: str) -> str | None:
    """`SIGTERM` for `TERM`, `sigterm` or `15`; None for what is not a signal."""
    return _BY_SPELLING.get(text.strip().upper())


def parse_stop_signal(text: str) -> str:
    name = signal_named(text)
    if name is None:
        raise LameduckError(f"{text!r} is not a signal; write it like TERM, SIGQUIT or 15")
    if name in (SIGKILL, "SIGSTOP"):
        raise LameduckError(f"{name} cannot be caught, so no program can stop gracefully on it")
    return name


def exit_code_for(name: str) -> int:
    """The code that a runtime reports for a process that died of this signal."""
    return 128 + NUMBERS[name]


def signal_behind(exit_code: int) -> str | None:
    return NAMES.get(exit_code - 128)
