"""Code that a cure gives the user to copy does what the cure says."""

import subprocess
import sys
from textwrap import dedent

from lameduck.model import remedies


def test_the_python_handler_survives_a_signal_that_arrives_inside_wait():
    handler = dedent(remedies.python_handler("SIGTERM").partition("\n\n")[2])
    # `Event.wait` holds this lock as it begins and as it ends.
    signal_inside_wait = "with stopping._cond: signal.raise_signal(signal.SIGTERM)"
    lines = ["import signal, threading", handler, signal_inside_wait, "print(stopping.wait())"]
    command = [sys.executable, "-S", "-c", "\n".join(lines)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    assert done.stdout == "True\n"
