"""A log file for each run: all that the driver and the nodes log, at every level."""

from __future__ import annotations

import contextlib
import logging
from pathlib import Path
from typing import Self, TextIO

from gpumatrix.errors import UsageError
from gpumatrix.text import printable

#: So many runs' logs are kept in a folder.
KEPT_LOGS = 200


class _Formatter(logging.Formatter):
    """A test's id or message can neither begin a line of the log nor control a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        return line if line.isprintable() else printable(line).replace("\n", "\n    ")


FORMATTER = _Formatter("%(asctime)s %(name)s: %(message)s")


class RunLog(logging.Handler):
    """Takes gpumatrix's records while it is entered, and holds them until it is given a file.

    The calling program's own handlers still get the levels that it has asked for, and no others.
    A log that cannot be written never costs a run its results.
    """

    def __init__(self) -> None:
        super().__init__()
        self._logger = logging.getLogger("gpumatrix")
        self._held: list[str] | None = []
        self._file: TextIO | None = None

    def __enter__(self) -> Self:
        logger = self._logger
        self._before = logger.level, logger.propagate
        self._wanted = logger.getEffectiveLevel()
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
        logger.addHandler(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self._logger.debug("ended by an exception", exc_info=error)
        self._logger.removeHandler(self)
        self._logger.setLevel(self._before[0])
        self._logger.propagate = self._before[1]
        self.write_to(None)

    def emit(self, record: logging.LogRecord) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._file.write(f"{FORMATTER.format(record)}\n")
        elif self._held is not None:
            self._held.append(f"{FORMATTER.format(record)}\n")
        if record.levelno >= self._wanted and self._before[1]:
            for handler in logging.getLogger().handlers:
                if record.levelno >= handler.level:
                    handler.handle(record)

    def write_to(self, path: Path | None) -> None:
        """Append to ``path`` from now on, or with None write nothing. Raises ``OSError``."""
        assert self.lock is not None
        with self.lock:
            held, self._held, file, self._file = self._held, None, self._file, None
            if file is not None:
                with contextlib.suppress(OSError):
                    file.close()
            if path is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._file = path.open("a", encoding="utf-8", buffering=1)
                self._file.writelines(held or ())

    def write_to_named(self, path: Path) -> None:
        """For the file that ``--log`` names."""
        try:
            self.write_to(path)
        except OSError as error:
            raise UsageError(f"--log {path}: {error.strerror}") from None

    def write_for_run(self, folder: Path, run_id: int) -> None:
        """Use the run's own file in ``folder``, and delete the oldest beyond ``KEPT_LOGS``."""
        with contextlib.suppress(OSError):
            is_new = not folder.exists()
            self.write_to(folder / f"{run_id}.log")
            if is_new:
                (folder / ".gitignore").write_text("*\n")
            logs = [path for path in folder.glob("*.log") if path.stem.isdecimal()]
            for old in sorted(logs, key=lambda path: path.stat().st_mtime)[:-KEPT_LOGS]:
                old.unlink()
