"""Read each workload's slowest recent stop from the controller's history."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from lameduck.check.auto_fix.new_pod import SlowestStop
from lameduck.model.findings import ObjectRef
from lameduck.record.store import Store
from lameduck.record.termination import Termination

_LOOKS_BACK = 30 * 86400
_SLOWEST_FIRST = """
SELECT record FROM terminations INDEXED BY by_seconds
WHERE workload = ? AND seconds IS NOT NULL AND at >= ? AND NOT killed
ORDER BY seconds DESC LIMIT 100"""


def slowest_stops(
    db: Path, namespaces: Collection[str], now: float
) -> dict[ObjectRef, SlowestStop]:
    """Return the slowest pod termination in the last 30 days of each workload in these namespaces.

    `db` is the controller's database. A termination that was killed or used its whole grace period
    does not count: its program or hook may never end, and the auto-fix guard would then lengthen
    the grace period at every rollout. Raise `LameduckError` if the database cannot be read.
    """
    found = {}
    with Store(db, writable=False) as store, store.translating_errors():
        workloads = store.db.execute("SELECT id, namespace, name FROM workloads").fetchall()
        for id_, namespace, workload in (each for each in workloads if each[1] in namespaces):
            for (body,) in store.db.execute(_SLOWEST_FIRST, (id_, now - _LOOKS_BACK)):
                stop = msgspec.json.decode(body, type=Termination)
                if stop.stop_seconds and stop.stop_seconds < stop.grace_seconds:
                    kind, _, name = workload.partition("/")
                    had_hook = any(each.hook for each in stop.containers)
                    found[ObjectRef(kind, namespace, name)] = SlowestStop(
                        stop.stop_seconds, had_hook
                    )
                    break
    return found
