"""Passes what a node logs to the driver, which writes it into the run's log."""

from __future__ import annotations

import logging
from collections.abc import Callable

from gpumatrix.model.messages import Logged


class LogRelay(logging.Handler):
    """Gives each of gpumatrix's records in this process to ``emit``, until it is closed."""

    def __init__(self, emit: Callable[[Logged], None]) -> None:
        super().__init__()
        self._emit = emit
        logger = logging.getLogger("gpumatrix")
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
        logger.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._emit(Logged(record.name, record.levelno, self.format(record)))

    def close(self) -> None:
        logging.getLogger("gpumatrix").removeHandler(self)
        super().close()
