"""Makes every report of a run that was asked for, from the store."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rich.console import Console

from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.model import FindingKind, Verdict
from gpumatrix.report import files, json_report, junit, markdown, terminal
from gpumatrix.report import history as history_report
from gpumatrix.store import Store
from gpumatrix.summary import compose
from gpumatrix.summary.run import Summary
from gpumatrix.workflows import history


@dataclass(frozen=True)
class Outputs:
    json: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None
    html: Path | None = None
    pushgateway: str | None = None
    github_comment: bool = False

    def paths(self) -> dict[str, Path]:
        given = {name: getattr(self, name) for name in ("json", "junit", "markdown", "html")}
        return {name: Path(path) for name, path in given.items() if path is not None}

    def check(self) -> None:
        """Raise ``UsageError`` if an output cannot be made; call it before anything runs."""
        taken: dict[Path, str] = {}
        for name, path in self.paths().items():
            files.check_writable(f"--{name}", path)
            if (other := taken.setdefault(path.resolve(), name)) != name:
                raise UsageError(f"--{other} and --{name} both name {path}")
        if self.pushgateway:
            from gpumatrix.metrics.push import Pushgateway

            Pushgateway.parse(self.pushgateway)
        if self.github_comment:
            from gpumatrix.report.github_comment import PullRequest

            PullRequest.of(os.environ)


def publish(store: Store, run_id: int, outputs: Outputs, console: bool = True) -> None:
    """Write the files, push the metrics and print the summary.

    A file that cannot be written is raised as an error once all else is done. A Pushgateway or a
    GitHub that cannot be reached is only a warning.
    """
    reports = _Reports(store, run_id)
    problems = []
    for name, path in outputs.paths().items():
        try:
            files.write(path, getattr(reports, name)())
        except GpumatrixError as error:
            problems.append(error.message)
    if outputs.pushgateway:
        reports.push(outputs.pushgateway)
    if outputs.github_comment:
        reports.comment()
    if console:
        reports.print(make_console())
    if problems:
        hint = f"the run is stored: `gpumatrix report {run_id}` writes its reports again"
        raise GpumatrixError("\n".join(problems), hint)


def make_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(highlight=False, markup=False, emoji=False)


class _Reports:
    def __init__(self, store: Store, run_id: int) -> None:
        self._store = store
        self._run = store.run(run_id)

    @cached_property
    def _summary(self) -> Summary:
        return compose.summary_of(self._store, self._run, self._history)

    @cached_property
    def _history(self) -> history.Summary | None:
        past = compose.history_of(self._store, self._run)
        return past and history.with_searches(self._store, self._run, past)

    def print(self, console: Console) -> None:
        terminal.print_summary(
            self._summary, console, history_report.text(compose.news(self._history))
        )

    def json(self) -> Iterable[str]:
        past = self._history.as_json() if self._history else None
        return json_report.render(self._store, self._run.id, past)

    def junit(self) -> Iterable[str]:
        return junit.render(self._store, self._run.id)

    def markdown(self) -> Iterable[str]:
        return [
            markdown.render(self._summary, history_report.markdown(compose.news(self._history)))
        ]

    def html(self) -> Iterable[str]:
        from gpumatrix.web import standalone

        return [standalone.render(self._store, self._run, self._history)]

    def push(self, url: str) -> None:
        from gpumatrix.metrics.push import Pushgateway

        try:
            Pushgateway.parse(url).push(self._store, self._run)
        except GpumatrixError as error:
            again = f"`gpumatrix report {self._run.id} --pushgateway URL` tries again"
            print(f"warning: {error.message}\nhint: the run is stored; {again}", file=sys.stderr)

    def comment(self) -> None:
        from gpumatrix.report.github_comment import PullRequest

        kinds = {finding.kind for finding in self._store.findings(self._run.id)}
        for_reviewers = kinds & {FindingKind.NO_LONGER_RUN, FindingKind.ACCEPTED_SLOWDOWN}
        wrong = self._summary.verdict is not Verdict.PASS or bool(for_reviewers)
        try:
            if pull_request := PullRequest.of(os.environ):
                pull_request.show(self._run, "".join(self.markdown()), needs_attention=wrong)
            else:
                print("--github-comment: this job is for no pull request", file=sys.stderr)
        except GpumatrixError as error:
            print(f"warning: {error}", file=sys.stderr)
