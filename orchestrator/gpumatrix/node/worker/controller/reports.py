"""All that a controller is to see of one attempt: gathered in a worker, and replayed."""

from __future__ import annotations

import functools
import sys
import warnings
from types import SimpleNamespace
from typing import Any

import pytest
from _pytest.junitxml import LogXML, xml_key

from gpumatrix.model import Outcome
from gpumatrix.model.controller import Reported
from gpumatrix.node.worker.controller.packing import pack, unpack
from gpumatrix.plugin.output import LOG_LIMIT
from gpumatrix.text import clip, file_of

_SECTION_LIMIT = 4 * LOG_LIMIT
_BENCHMARK_FIELDS = ("name", "fullname", "group", "param", "params", "extra_info", "iterations")


class Gatherer:
    """The worker's side. Reports are kept only if the controller ``listens``."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self.listens = False
        self._reports: list[dict[str, Any]] = []
        self._warnings: list[tuple[Any, ...]] = []
        self._xml: LogXML | None = None
        if getattr(config.option, "xmlpath", None):
            # What the record_* fixtures write to. It is no plugin, so it writes no file.
            self._xml = LogXML("", None, family=config.getini("junit_family"))
            config.stash[xml_key] = self._xml

    def close(self) -> None:
        """Before pytest takes what is in its stash for a plugin, and unregisters it."""
        if self._xml:
            del self._config.stash[xml_key]

    def add_report(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if self.listens:
            data = self._config.hook.pytest_report_to_serializable(
                config=self._config, report=report
            )
            data["sections"] = [(name, clip(t, _SECTION_LIMIT)) for name, t in report.sections]
            self._reports.append(data)

    def add_warning(self, warning: warnings.WarningMessage, when: str, nodeid: str) -> None:
        kind = warning.category
        place = (warning.filename, warning.lineno)
        self._warnings.append(
            (str(warning.message), kind.__module__, kind.__name__, *place, when, nodeid)
        )

    def take_warnings(self) -> bytes:
        found, self._warnings = self._warnings, []
        return pack(found)

    def take_reports(self) -> bytes:
        """For a file that could not be collected, whose warnings are the collection's."""
        found, self._reports = self._reports, []
        return pack({"reports": found}) if found else b""

    def take(self) -> bytes:
        """All since the last call. Empty if there is nothing."""
        parts: dict[str, Any] = {
            "reports": self._reports,
            "warnings": self._warnings,
            "benchmarks": self._benchmarks(),
        }
        self._reports, self._warnings = [], []
        if xml := self._xml:
            parts["properties"], xml.global_properties = xml.global_properties, []
            parts["attributes"] = [one.attrs for one in xml.node_reporters_ordered]
            xml.node_reporters, xml.node_reporters_ordered = {}, []
        return pack(parts) if any(parts.values()) else b""

    def _benchmarks(self) -> list[dict[str, Any]]:
        found = getattr(getattr(self._config, "_benchmarksession", None), "benchmarks", [])
        taken = [
            {
                "fields": {name: getattr(one, name) for name in _BENCHMARK_FIELDS},
                "described": one.as_dict(stats=False),
                "seconds": one.stats.data,
                "has_error": one.has_error,
            }
            for one in found
        ]
        found.clear()
        return taken


class Replayer:
    """The controller's side: it calls the hooks that the tests would have called."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self.listens = False
        #: The reports for which the session has counted a failure.
        self.failed = 0

    def replay(self, result: Reported, node: Any) -> None:
        config, hook = self._config, self._config.hook
        parts = unpack(result.reports) if result.reports else {}
        reports = [
            hook.pytest_report_from_serializable(config=config, data=data)
            for data in parts.get("reports", ())
        ]
        if self.listens and not reports:
            reports = _stand_ins(result)
        _agree(reports, result)
        for report in reports:
            report.node, report.worker_id = node, node.gateway.id
        if reports and isinstance(first := reports[0], pytest.TestReport):
            self._add_to_junit(parts, first)
            hook.pytest_runtest_logstart(nodeid=first.nodeid, location=first.location)
            for report in reports:
                hook.pytest_runtest_logreport(report=report)
            hook.pytest_runtest_logfinish(nodeid=first.nodeid, location=first.location)
        else:
            for report in reports:
                hook.pytest_collectreport(report=report)
        self.failed += sum(r.failed and not hasattr(r, "wasxfail") for r in reports)
        self.warn(parts.get("warnings", ()))
        for benchmark in parts.get("benchmarks", ()):
            config._benchmarksession.benchmarks.append(_benchmark(**benchmark))

    def warn(self, found: list[tuple[Any, ...]]) -> None:
        for text, module, name, file, line, when, nodeid in found:
            kind = _category(module, name)
            message = warnings.WarningMessage(kind(text), kind, file, line)
            self._config.hook.pytest_warning_recorded.call_historic(
                kwargs={
                    "warning_message": message,
                    "when": when,
                    "nodeid": nodeid,
                    "location": None,
                }
            )

    def _add_to_junit(self, parts: dict[str, Any], report: pytest.TestReport) -> None:
        if xml := self._config.stash.get(xml_key, None):
            for pair in parts.get("properties", ()):  # a session's fixture runs in each worker
                if pair not in xml.global_properties:
                    xml.global_properties.append(pair)
            for attributes in parts.get("attributes", ()):
                xml.node_reporter(report).attrs.update(attributes)


def _stand_ins(result: Reported) -> list[Any]:
    """For a test that a rule skipped, or that took its process along."""
    file = file_of(result.test)
    outcome: Any = "failed"
    text: Any = result.message
    if result.outcome is Outcome.SKIPPED:
        outcome, text = "skipped", (file, 1, f"Skipped: {result.message}")
    elif result.outcome in (Outcome.PASSED, Outcome.FLAKY, Outcome.XPASSED):
        outcome, text = "passed", None
    if file == result.test:
        return [pytest.CollectReport(file, outcome, text, [])]
    place = (file, None, result.test.rpartition("::")[2])
    return [
        pytest.TestReport(result.test, place, {}, "passed", None, "setup"),
        pytest.TestReport(result.test, place, {}, outcome, text, "call"),
        pytest.TestReport(result.test, place, {}, "passed", None, "teardown"),
    ]


def _agree(reports: list[Any], result: Reported) -> None:
    """Reports fail if, and only if, their result fails the run."""
    failed = [report for report in reports if report.failed]
    if not result.fails_run:
        for report in failed:
            report.outcome = "skipped"
            if isinstance(report, pytest.TestReport):
                report.wasxfail = result.message
            else:
                report.longrepr = (report.nodeid, 1, f"Skipped: {result.message}")
    elif reports and not failed:  # a device's error after it, or a pass against a strict rule
        report = next((r for r in reversed(reports) if r.when == "call"), reports[0])
        report.outcome, report.longrepr = "failed", result.message
        vars(report).pop("wasxfail", None)


@functools.cache
def _category(module: str, name: str) -> type[Warning]:
    """A class of that name which takes its text as it is. Nothing is imported for it."""
    real: Any = getattr(sys.modules.get(module), name, None)
    if module == "builtins" and real is not None:
        return real  # type: ignore[no-any-return]
    bases = getattr(real, "__mro__", ())
    base = next((kind for kind in bases if kind.__module__ == "builtins"), Warning)
    return type(name, (base,), {"__module__": module})


def _benchmark(
    fields: dict[str, Any], described: dict[str, Any], seconds: list[float], has_error: bool
) -> Any:
    from pytest_benchmark.stats import Metadata

    fixture = SimpleNamespace(**fields, cprofile_stats=None, has_error=has_error)
    kind: Any = Metadata
    benchmark = kind(fixture, fields["iterations"], described["options"])
    benchmark.stats.data.extend(seconds)
    if "cprofile" in described:
        as_dict = benchmark.as_dict
        benchmark.as_dict = lambda *args, **options: {**described, **as_dict(*args, **options)}
    return benchmark
