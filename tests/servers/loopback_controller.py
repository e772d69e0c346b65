"""loopback_controller.py LAMEDUCK ARGUMENTS: lameduck, allowed to call pods on loopback.

The pods' programs are threads of a test, which may be held up. So they get 6 s to answer in place
of 2 s, unless the test sets LAMEDUCK_TEST_PROBE_LIMIT.
"""

import os
import sys

from lameduck.cli import main
from lameduck.guards.busy import probe

probe.HttpProber.__init__.__kwdefaults__["allows_loopback"] = True
assert probe._ANSWER_WITHIN
probe._ANSWER_WITHIN = float(os.environ.get("LAMEDUCK_TEST_PROBE_LIMIT", "6"))
main(sys.argv[2:])
