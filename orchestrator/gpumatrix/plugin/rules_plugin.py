"""``pytest --hardware-matrix``: the matrix's rules on this machine's GPUs, without Ray."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Generator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from gpumatrix.analysis.rules import Judge, Judgement
from gpumatrix.devices import discovery
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Expect, Matrix, Variant, load_matrix
from gpumatrix.matrix.membership import Membership
from gpumatrix.model import Facts, Outcome, Target
from gpumatrix.plugin.facts import with_versions
from gpumatrix.plugin.local_hardware import LocalHardware, choose_hardware
from gpumatrix.plugin.local_variant import VARIABLE, enter_variant
from gpumatrix.plugin.marks import gpus_of
from gpumatrix.plugin.outcomes import message_of
from gpumatrix.plugin.params import params_of
from gpumatrix.text import count

_NEEDS_SUPERVISION = (Expect.CRASH, Expect.TIMEOUT, Expect.FAULT)
#: On an item that has gone wrong: the rule that expected it, or "" if none did.
_WENT_WRONG: pytest.StashKey[str] = pytest.StashKey()


def local_hardware() -> str:
    """The catalogue's name for this machine's first visible GPU, or "cpu"."""
    return Matrix().identify(next(iter(discovery.discover()), None)).name


def install(config: pytest.Config, file: str, args: list[str] | None) -> None:
    """Call it before conftests are imported: torch reads the device mask only once."""
    path = Path(file)
    if not path.exists() and (config.rootpath / path).exists():  # from addopts, in a subfolder
        path = config.rootpath / path
    if path.is_dir() or path.suffix == ".py" or "::" in file:
        hint = "name the matrix, or put the option after the tests"
        raise pytest.UsageError(f"--hardware-matrix took {file} for its FILE\nhint: {hint}")
    visible = discovery.discover()
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    try:
        matrix = load_matrix(path)
        # One kind of hardware for all workers, since xdist hands any test to any of them.
        local = choose_hardware(matrix, visible, os.environ.get("GPUMATRIX_HARDWARE"))
        variant = enter_variant(matrix, patch, args)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    worker = re.fullmatch(r"gw(\d+)", os.environ.get("PYTEST_XDIST_WORKER", ""))
    if worker and local.cards:
        local = replace(local, cards=[local.cards[int(worker[1]) % len(local.cards)]])
    _take(local, len(visible), patch)
    plugin = RulesPlugin(matrix, local, variant, Membership(matrix, config.rootpath))
    config.pluginmanager.register(plugin, "gpumatrix-rules")


def _take(local: LocalHardware, visible: int, patch: pytest.MonkeyPatch) -> None:
    if len(local.cards) < visible:
        masked = discovery.with_mask(os.environ, local.cards)
        for name in os.environ.keys() - masked.keys():
            patch.delenv(name)
        for name, value in masked.items() - os.environ.items():
            patch.setenv(name, value)
    index = local.cards[0].index if local.cards else 0
    patch.setenv("GPUMATRIX_HARDWARE", local.hardware.name)
    patch.setenv("GPUMATRIX_DEVICE", f"{socket.gethostname()}:{index}")


class RulesPlugin:
    """Turns pytest's reports into what the rules make of them."""

    def __init__(
        self, matrix: Matrix, local: LocalHardware, variant: Variant, suites: Membership
    ) -> None:
        self._matrix, self._local, self._variant, self._suites = matrix, local, variant, suites
        self._judge = Judge(matrix.rules, date.today())
        self._facts = self._present_facts()

    def _present_facts(self) -> Facts:
        facts, packages = self._local.facts(), self._matrix.asked_packages
        return with_versions(replace(facts, variant=self._variant.name, packages=packages))

    def _facts_of(self, node: pytest.Item | pytest.Collector) -> Facts:
        facts = replace(self._facts, suite=self._suites.suite_of(node.nodeid))
        return self._judge.marked(facts, (mark.name for mark in node.iter_markers()))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        name = self._local.hardware.name
        where = Target("", self._variant.name, name).place
        if self._local.simulated:
            where += f" (simulated: this machine has no {name})"
        rules = count(len(self._matrix.rules), "rule")
        terminalreporter.write_line(f"judged as {where} by {self._matrix.path} ({rules})")
        if self._variant.python:
            terminalreporter.write_line(f"the variant's own Python is {self._variant.python}")
        elif self._matrix.variants and self._variant.name not in self._matrix.variants:
            names = ", ".join(self._matrix.variants)
            terminalreporter.write_line(f"{VARIABLE} chooses a variant: {names}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed:
            message = message_of(report)
            facts = self._facts_of(collector)
            judged = self._judge.judge(report.nodeid, {}, facts, Outcome.ERROR, message)
            if judged.rule:
                reason = f"not collected, as expected by {self._named(judged.rule)}"
                report.outcome, report.longrepr = "skipped", (str(collector.path), 1, reason)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        self._facts = self._present_facts()  # by now the tests have imported their libraries
        for item in items:
            if reason := self._reason_to_skip(item):
                item.add_marker(pytest.mark.skip(reason=reason))

    def _reason_to_skip(self, item: pytest.Item) -> str | None:
        rules = self._judge.rules_for(_test_id(item), params_of(item), self._facts_of(item))
        for rule in rules:
            if rule.expect is Expect.SKIP:
                return self._named(rule.id)
        for rule in rules:
            if rule.expect in _NEEDS_SUPERVISION:
                return (
                    f"rule '{rule.id}' expects a {rule.expect}, which only `gpumatrix run` survives"
                )
        if (wanted := gpus_of(item)) > max(len(self._local.cards), 1):
            spread = "; under -n each worker has one" * hasattr(item.config, "workerinput")
            return f"needs {wanted} GPUs, and this process has {len(self._local.cards)}{spread}"
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Judges each failure, subtests' too, before pytest counts it or opens a debugger."""
        report = yield
        if report.failed:
            outcome = Outcome.FAILED if report.when == "call" else Outcome.ERROR
            message = message_of(report)
            judged = self._judged(item, outcome, message)
            if item.stash.get(_WENT_WRONG, None) != "":
                item.stash[_WENT_WRONG] = judged.rule or ""
            if judged.rule:
                self._xfail(report, judged.rule)
            elif note := judged.message.removeprefix(message).strip():
                report.sections.append(("hardware matrix", note))
        return report

    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        """Holds back the reports of a test that should fail: it has not passed before teardown."""
        if_passed = self._judged(item, Outcome.PASSED, "")
        if if_passed.outcome is not Outcome.XPASSED:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        self._settle(item, reports, if_passed)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _settle(
        self, item: pytest.Item, reports: Sequence[pytest.TestReport], if_passed: Judgement
    ) -> None:
        call = next((report for report in reports if report.when == "call"), None)
        if call is None or not call.passed or hasattr(call, "wasxfail"):
            return
        expected_by = item.stash.get(_WENT_WRONG, None)
        if expected_by:  # in a subtest or in teardown; the test is counted once
            self._xfail(call, expected_by)
            if hasattr(reports[-1], "wasxfail"):
                reports[-1].outcome, reports[-1].longrepr = "passed", None
                del reports[-1].wasxfail
        elif expected_by is None and if_passed.fails_run:
            call.outcome, call.longrepr = "failed", f"[XPASS(strict)] {if_passed.message}"
        elif expected_by is None:
            call.wasxfail = if_passed.message

    def _judged(self, item: pytest.Item, outcome: Outcome, message: str) -> Judgement:
        facts = self._facts_of(item)
        return self._judge.judge(_test_id(item), params_of(item), facts, outcome, message)

    def _xfail(self, report: pytest.TestReport, rule_id: str) -> None:
        report.outcome, report.wasxfail = "skipped", self._named(rule_id)

    def _named(self, rule_id: str) -> str:
        reason = next(rule.reason for rule in self._matrix.rules if rule.id == rule_id)
        return f"rule '{rule_id}': {reason}"


def _test_id(item: pytest.Item) -> str:
    """Under --dist loadgroup, xdist appends "@group" to a node id."""
    if getattr(item.config.option, "loadgroup", False) and item.get_closest_marker("xdist_group"):
        return re.sub(r"@[^\]]*$", "", item.nodeid)
    return item.nodeid
