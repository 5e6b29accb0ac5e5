"""Shows that a gate is alive while no job of its head does."""

from __future__ import annotations

import logging
import threading
import time

from gpumatrix.errors import StoreError
from gpumatrix.store import Store

_log = logging.getLogger(__name__)

_SECONDS = 10.0


class Heartbeat:
    """Renews a run's heartbeat from ``start`` to ``stop``. It may be started again."""

    def __init__(self, store: Store, seconds: float = _SECONDS) -> None:
        self._store, self._seconds = store, seconds
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, run_id: int) -> None:
        self._stopped.clear()
        self._thread = threading.Thread(target=self._renew, args=[run_id], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Nothing is written after it has returned."""
        self._stopped.set()
        if self._thread:
            self._thread.join()

    def _renew(self, run_id: int) -> None:
        while not self._stopped.wait(self._seconds):
            try:
                self._store.renew_heartbeat(run_id, time.time())
            except StoreError as error:  # the gate's own next write will tell the user
                _log.warning("the heartbeat of gate %d was not stored: %s", run_id, error)
