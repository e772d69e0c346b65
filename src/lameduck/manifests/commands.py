"""Run the user's own `helm`, `kustomize`, `kubectl` or `git`, and word its failure."""

import io
import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from lameduck.manifests.source import read_bytes
from lameduck.model.errors import LameduckError

_TIMEOUT = 300
_LONGEST_ERROR = 4000
# Go's collector takes a fifth of a render unless it may let the heap grow.
_DEFAULTS = {"GOGC": "400", "GOMEMLIMIT": "400MiB", "GIT_TERMINAL_PROMPT": "0"}


def output_of(command: Sequence[str]) -> bytes:
    """Run a command with an empty kubeconfig, and return its standard output.

    If it is missing, fails or takes over 5 minutes, raise `LameduckError` with the reason. The
    caller must hide any secret that the reason may quote.
    """
    if not shutil.which(command[0]):
        raise LameduckError(f"it needs `{command[0]}`, and there is no `{command[0]}` on PATH")
    failed = f"`{command[0]} {command[1]}` failed"
    env = {**_DEFAULTS, **os.environ, "KUBECONFIG": os.devnull}
    try:
        done = subprocess.run(command, input=b"", capture_output=True, env=env, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise LameduckError(f"{failed}: no result in {_TIMEOUT} s") from None
    except OSError as error:
        raise LameduckError(f"{failed}: {error.strerror or error}") from None
    except ValueError:
        raise LameduckError(f"{failed}: an argument holds a NUL character") from None
    if done.returncode != 0:
        reason = _reason(done.stderr.decode(errors="replace"))
        raise LameduckError(f"{failed}: {reason or f'exit status {done.returncode}'}")
    return read_bytes(io.BytesIO(done.stdout))


def _reason(stderr: str) -> str:
    """Return a program's error as one line, without the warnings that came before it."""
    first = re.search(r"(?im)^(?:error|fatal)", stderr)
    error = stderr[first.start() if first else 0 :]
    words = error.replace("Use --debug flag to render out invalid YAML", "").split()
    text = " ".join(words)
    if len(text) <= _LONGEST_ERROR:
        return text
    # Helm names the template first and the cause last. Only whole words are kept, so that no
    # secret is cut into a part that would not be recognised.
    start, end = text[: _LONGEST_ERROR // 2], text[-_LONGEST_ERROR // 2 :]
    return f"{start.rpartition(' ')[0]} ... {end.partition(' ')[2]}"
