"""pytest-cov: each process measures as under plain pytest, and one controller judges the union."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from gpumatrix.model.controller import ReportFile, ReportFormat
from gpumatrix.model.files import File
from gpumatrix.node.worker.controller.packing import moved, seal, unseal

#: Where coverage, also that of a test's child processes, keeps its data.
DATA_VARIABLE = "COVERAGE_FILE"


class Coverage:
    """Does nothing unless pytest-cov has been asked to measure.

    Data goes to a folder of this process's own, since several targets may share a tree.
    """

    def __init__(self, folder: Path, root: str, wanted: bool) -> None:
        self._file, self._root, self._wanted = folder / ".coverage", root, wanted
        self._given_file = os.environ.get(DATA_VARIABLE)
        self._plugin: Any = None
        #: Whether too little coverage fails the session.
        self.has_threshold = False

    def prepare(self, early_config: Any) -> None:
        """Before pytest-cov starts, which is before any conftest is imported."""
        options = early_config.known_args_namespace
        if not self._wanted:
            options.no_cov = True
        elif getattr(options, "cov_source", None):
            options.numprocesses, options.distload, options.dist = None, False, "no"
            self._file.parent.mkdir(parents=True, exist_ok=True)
            os.environ[DATA_VARIABLE] = str(self._file)

    def adopt(self, config: Any) -> None:
        """Once it has started. It is kept from taking this process for one of xdist's."""
        plugin = config.pluginmanager.get_plugin("_cov")
        if plugin is None or plugin.cov_controller is None:
            return
        self._plugin, engine = plugin, plugin.cov_controller
        self.has_threshold = bool(plugin.options.cov_fail_under)
        plugin._is_worker = lambda session: False
        engine.configure_node = engine.testnodedown = lambda *_: None
        engine.cov._warn_no_data = engine.cov._warn_unimported_source = False

    @property
    def settings(self) -> str | None:
        """Equal where the data may be combined and judged as one."""
        if self._plugin is None:
            return None
        options = self._plugin.options
        names = ("cov_source", "cov_config", "cov_branch", "cov_fail_under", "cov_report")
        return ascii(moved([getattr(options, name) for name in names], self._root, "."))

    def leave_to_another(self) -> None:
        """Write no report, and hold no threshold."""
        if self._plugin is not None:
            self._plugin.options.cov_report, self._plugin.options.cov_fail_under = {}, 0

    def export(self) -> bytes:
        """What this process has measured, after its last test."""
        if self._plugin is None or not self._file.exists():
            return b""
        return seal((self._root, self._file.read_bytes()))

    def combine(self, exported: list[bytes], with_reports: bool) -> None:
        """Lay the workers' data where pytest-cov will find it, with its paths in this tree."""
        from coverage import CoverageData

        engine, options = self._plugin.cov_controller, self._plugin.options
        union = CoverageData(str(self._file), suffix="workers")
        parts = map(unseal, exported)
        if options.cov_append and (earlier := Path(self._root, self._usual_file())).is_file():
            self._add(union, self._root, earlier.read_bytes(), self._root)
        for root, data in parts:
            self._add(union, root, data, self._root)
        if not with_reports:
            engine.cov_report = {}
        elif "html" in engine.cov_report:  # it would leave out the pages that this node has
            folder = dict(engine.cov_report)["html"] or engine.cov.config.html_dir
            Path(self._root, folder, "status.json").unlink(missing_ok=True)

    def shortfall(self) -> str | None:
        """How the total misses the threshold, if it does."""
        if self._plugin is None or self._plugin.cov_total is None:
            return None
        from coverage.results import should_fail_under

        total, options = self._plugin.cov_total, self._plugin.options
        least = options.cov_fail_under or 0
        if not should_fail_under(total, least, options.cov_precision):
            return None
        return f"coverage is {total:.2f}%, and --cov-fail-under asks for {least:g}%"

    def data_file(self, project: str) -> ReportFile:
        """The combined data, with its paths in ``project``."""
        from coverage import CoverageData

        copy = self._file.with_name("for-the-driver")
        data = CoverageData(str(copy))
        self._add(data, self._root, self._file.read_bytes(), project)
        path, content = self._usual_file(), copy.read_bytes()
        file = File(os.path.basename(path), len(content), content)
        return ReportFile(ReportFormat.OTHER, path, (file,))

    def _add(self, union: Any, old_root: str, content: bytes, new_root: str) -> None:
        from coverage import CoverageData

        file = self._file.with_name("part")
        file.write_bytes(content)
        part = CoverageData(str(file))
        part.read()
        old, new = os.path.realpath(old_root), os.path.realpath(new_root)
        union.update(part, map_path=lambda path: moved(path, old, new))
        part.erase()

    def _usual_file(self) -> str:
        if self._given_file:
            return self._given_file
        import coverage

        own = os.environ.pop(DATA_VARIABLE, "")
        try:
            config = coverage.Coverage(config_file=self._plugin.options.cov_config).config
        finally:
            os.environ[DATA_VARIABLE] = own
        return str(config.data_file)
