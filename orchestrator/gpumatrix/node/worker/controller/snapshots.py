"""syrupy: a snapshot is unused if no worker used it, although its test, if it has one, passed."""

from __future__ import annotations

import os
from typing import Any

import pytest

from gpumatrix.model.controller import SessionFailure
from gpumatrix.node.worker.controller.packing import moved
from gpumatrix.text import count

#: The keys under which a worker's syrupy leaves its findings in ``workeroutput``.
OUTPUT_KEYS = _REPORT, _WRITTEN = ("syrupy_report", "syrupy_write_sidecars")
_MOST_NAMED = 50


def has_snapshots(session: pytest.Session) -> bool:
    """Whether a worker's collected tests use snapshots, or have some beside them."""
    if not hasattr(session.config, "_syrupy"):
        return False
    name = getattr(session.config.option, "snapshot_dirname", "__snapshots__")
    folders = {path.parent for path in {item.path for item in session.items}}
    return any((folder / name).exists() for folder in folders) or any(
        "snapshot" in getattr(item, "fixturenames", ()) for item in session.items
    )


class Snapshots:
    """The controller's side. It takes the place of syrupy's ``pytest_sessionfinish``."""

    def __init__(self, config: pytest.Config, root: str) -> None:
        self._config, self._root = config, root
        self._reports: list[dict[str, Any]] = []
        self._written: list[str] = []
        self.failure: SessionFailure | None = None
        for hook in config.hook.pytest_sessionfinish.get_hookimpls():
            if getattr(hook.plugin, "__name__", None) == "syrupy":
                hook.function = self._finish  # type: ignore[misc]

    @property
    def unjudged(self) -> str | None:
        """Why unused snapshots cannot be found, where they would fail plain pytest."""
        session, option = getattr(self._config, "_syrupy", None), self._config.option
        harmless = ("update_snapshots", "warn_unused_snapshots", "disable_unused_snapshots")
        if session is None or hasattr(session, "add_worker_report"):
            return None
        if any(getattr(option, name, False) for name in harmless):
            return None
        return (
            "this release of syrupy cannot find unused snapshots across processes: "
            "upgrade it, or pass --snapshot-warn-unused"
        )

    def take(self, workeroutput: dict[str, Any], root: str) -> None:
        """Take syrupy's part out of the output of a worker whose tree is at ``root``."""
        self._written += moved(workeroutput.pop(_WRITTEN, []), root, self._root)
        if (report := workeroutput.pop(_REPORT, None)) is None:
            return
        if root != self._root:
            from syrupy.utils import decompress_json

            opened = {
                key: decompress_json(value) if isinstance(value, bytes) else value
                for key, value in report.items()
            }
            report = moved(opened, root, self._root)
        self._reports.append(report)

    def _finish(self, *_: object) -> None:
        session: Any = self._config._syrupy  # type: ignore[attr-defined]
        passed = {t for r in self._reports for t, how in r["selected"].items() if how == "passed"}
        # syrupy believes the first report's collection, and a retry collects one file.
        for report in sorted(self._reports, key=lambda report: -len(report["selected"])):
            # It spares the snapshots of a skipped test. So it must those of a test that a rule
            # skips, that runs in another job, that failed halfway, or whose process died later.
            report["selected"] = {
                test: "passed" if test in passed else "skipped" for test in report["selected"]
            }
            session.add_worker_report(report)
        if self._written:
            session.add_written_snapshot_locations(self._written)
        if session.finish():
            names = sorted(
                f"{snapshot.name} ({os.path.relpath(collection.location, self._root)})"
                for collection in session.report.unused
                for snapshot in collection
            )
            self.failure = SessionFailure(
                f"{count(len(names), 'unused snapshot')}: {', '.join(names[:_MOST_NAMED])}"
            )
