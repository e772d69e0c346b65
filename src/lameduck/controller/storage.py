"""Open the controller's history database, and the backup that outlasts its container.

With no volume, the chart keeps the database in the image's VOLUME, which is on the node's disk and
ends with the container. The backup is in the pod's /dev/shm, which lasts as long as the pod.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lameduck.controller.log import log
from lameduck.controller.settings import ControllerSettings
from lameduck.model.errors import LameduckError
from lameduck.record.store import Store, create_private

BACKUP_BYTES = 40 << 20
"""A pod's /dev/shm holds 64 MiB, and SQLite's write-ahead log needs some of that."""


class Storage(NamedTuple):
    """The controller's open databases of pod termination records.

    `store` is the main one. `backup` keeps a copy of the newest records, from which to refill
    `store`, and is None if there is no second database.
    """

    store: Store
    backup: Store | None = None


@contextlib.contextmanager
def open_storage(settings: ControllerSettings) -> Iterator[Storage]:
    """Open the databases that the settings name, and set their retention.

    If the main one cannot be created, as on a runtime that ignores an image's VOLUME, the backup
    takes its place. A backup that cannot be opened is only logged.
    """
    with contextlib.ExitStack() as stack:
        backup = _open_backup(settings.backup_db, stack) if settings.backup_db else None
        if backup and (problem := _why_not_creatable(settings.db)):
            size = f"{BACKUP_BYTES >> 20} MiB"
            log("warning", f"{problem}, so only the newest {size} are kept, in {backup.path}")
            storage = Storage(backup)
        else:
            storage = Storage(stack.enter_context(Store(settings.db, writable=True)), backup)
        if settings.retention:
            for each in filter(None, storage):
                each.keep_for(settings.retention)
        yield storage


def _open_backup(path: Path, stack: contextlib.ExitStack) -> Store | None:
    try:
        return stack.enter_context(Store(path, writable=True, max_bytes=BACKUP_BYTES))
    except LameduckError as error:
        log("warning", f"the history has no backup: {error.message}")
        return None


def _why_not_creatable(path: Path) -> str | None:
    try:
        create_private(path)
    except LameduckError as error:
        return error.message
    return None
