"""A gate's annotations and step summary under GitHub Actions."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from gpumatrix.model import Finding, FindingKind, IncidentKind
from gpumatrix.report import markdown
from gpumatrix.store import Store
from gpumatrix.summary.compose import summary_of
from gpumatrix.summary.gate import grouped
from gpumatrix.summary.wording import places
from gpumatrix.text import clean

_MOST_OF_A_LEVEL = 10  # GitHub shows no more for one step
_LEVELS = {
    "error": (FindingKind.NEW_FAILURE, FindingKind.SLOWER),
    "warning": (
        FindingKind.NO_LONGER_RUN,
        FindingKind.ACCEPTED_SLOWDOWN,
        FindingKind.INCONCLUSIVE,
        FindingKind.FLAKY,
        FindingKind.BROKEN_ON_BASE,
    ),
}


def announce(store: Store, run_id: int, root: Path, top: Path) -> None:
    """``root`` is where the gate ran, and ``top`` is the top of the repository."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in _annotations(store, run_id, root, top):
            print(line)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8") as file:
                file.write(markdown.render(summary_of(store, store.run(run_id))))
        except OSError as error:
            print(f"GITHUB_STEP_SUMMARY: cannot write {path}: {error.strerror}", file=sys.stderr)


def _annotations(store: Store, run_id: int, root: Path, top: Path) -> Iterator[str]:
    findings = store.findings(run_id)
    run = store.run(run_id)
    simulated = " (SIMULATED)" if run.simulated else ""
    for level, kinds in _LEVELS.items():
        groups = [g for kind in kinds for g in grouped(f for f in findings if f.kind is kind)]
        for group in groups[:_MOST_OF_A_LEVEL]:
            first = group[0]
            where = ", ".join(places(finding.key.target for finding in group))
            others = len({finding.test for finding in group}) - 1
            title = f"{first.kind.replace('_', ' ').capitalize()} on {where}{simulated}"
            text = first.test + (f" and {others:,} more" if others else "") + f"\n{first.message}"
            rootdir = root / run.request.get("rootdirs", {}).get(first.suite, ".")
            yield _command(level, text, **_place(first, rootdir, top), title=title)
    remarks = [each for each in store.incidents(run_id) if each.kind is IncidentKind.SCOPE]
    for remark in remarks[:_MOST_OF_A_LEVEL]:
        yield _command("notice", remark.message, title="What is checked")


def _place(finding: Finding, root: Path, top: Path) -> dict[str, str]:
    """The test's file and, where it can be found, the line that defines it."""
    file, _, rest = finding.test.partition("::")
    place = {"file": os.path.relpath(root / file, top)}
    try:
        path = (root / file).resolve()
        if not (path.is_relative_to(top.resolve()) and path.is_file()):
            return place  # a bundle can name any path
        source = path.read_text(errors="replace")
    except (OSError, ValueError, RuntimeError):
        return place
    position = 0
    for name in rest.partition("[")[0].split("::"):
        definition = re.compile(rf"\b(def|class) +{re.escape(name)}\b")
        if not (found := definition.search(source, position)):
            return place
        position = found.start()
    return place | {"line": str(source.count("\n", 0, position) + 1)}


def _command(level: str, text: str, **properties: str) -> str:
    listed = ",".join(
        f"{key}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{level} {listed}::{_escaped(text)}"


def _escaped(text: str) -> str:
    return clean(text, 2000).replace("%", "%25").replace("\n", "%0A")
