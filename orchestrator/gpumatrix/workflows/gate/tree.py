"""Another commit of the project, exported so that a session can run it."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpumatrix.engine import Job, Session
from gpumatrix.engine.plan import rooted
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Matrix, Suite, Variant, load_matrix
from gpumatrix.model import DEFAULT_VARIANT, RunKind
from gpumatrix.node.process.source import import_roots
from gpumatrix.text import file_of
from gpumatrix.workflows.gate.installs import copied_installs, refuse_installing_setup
from gpumatrix.workflows.gate.repository import Repository


@contextlib.contextmanager
def exported(session: Session, repository: Repository, commit: str) -> Iterator[Tree]:
    with tempfile.TemporaryDirectory(prefix="gpumatrix-", ignore_cleanup_errors=True) as folder:
        top = Path(folder).resolve() / (repository.top.name or "project")
        repository.export(commit, top)
        tree = Tree(session, repository, commit, top)
        try:
            yield tree
        finally:
            session.forget(tree.root)


class Tree:
    """It runs with its own rules, suites and variants, as it did in its day."""

    def __init__(self, session: Session, repository: Repository, commit: str, top: Path) -> None:
        self.commit, self.repository = commit, repository
        self._session, self._top = session, top
        self.root = self._counterpart(session.request.root)
        self.root.mkdir(parents=True, exist_ok=True)
        #: Why its own matrix could not be used.
        self.matrix_problem: str | None = None
        self.matrix = self._load_matrix()
        settings = map(self._settings, session.suites.values())
        #: The session's suites of which it has any part.
        self.suites = {suite.name: suite for suite in settings if suite}
        variants = map(self._variant, session.variants.values())
        #: The session's variants that it has too, as it defines them.
        self.variants = {variant.name: variant for variant in variants if variant}
        refuse_installing_setup([*session.suites.values(), *self.suites.values()])
        self.installs = copied_installs(repository.top)
        folders = (f for i in self.installs for f in i.import_roots(self._counterpart(i.source)))
        roots = sorted(os.path.relpath(folder, self.root) for folder in folders)
        # An editable install may also lie beside the project, in the same repository.
        editable = (top / folder for folder in import_roots(repository.top))
        roots += [str(folder) for folder in editable if not folder.is_relative_to(self.root)]
        #: Jobs for this tree are this one, with fields replaced.
        self.job = Job(
            root=self.root,
            kind=RunKind.PROBE,
            commit=commit,
            matrix=self.matrix,
            settings=self.suites,
            repository=str(repository.top),
            import_roots=roots,
            suites=list(self.suites),
            variants=self.variants,
            fail_fast=False,
        )

    @property
    def short(self) -> str:
        return self.commit[:10]

    def _counterpart(self, path: Path) -> Path:
        return self._top / path.relative_to(self.repository.top)

    def _load_matrix(self) -> Matrix:
        ours = self._session.matrix
        file = (self._session.request.root / (ours.path or "hardware_matrix.yaml")).resolve()
        if not file.is_relative_to(self.repository.top) or self.repository.ignores(file):
            return ours  # it belongs to the machine, not to a commit
        if not self._counterpart(file).exists():
            return dataclasses.replace(
                ours, rules=(), suites={}, variants={}, accepted_slowdowns=()
            )
        try:
            return load_matrix(self._counterpart(file))
        except UsageError as error:
            self.matrix_problem = error.message.replace(f"{self._top}/", "")
            return dataclasses.replace(ours, suites={})

    def _variant(self, ours: Variant) -> Variant | None:
        """A new variant is new like a new test, unless this tree had it under another name."""
        if ours.name in self.matrix.variants:
            return self.matrix.variants[ours.name]
        if ours.name not in (self._session.matrix.variants or [DEFAULT_VARIANT]):
            return ours  # a built-in one
        theirs = list(self.matrix.variants.values()) or [Variant(DEFAULT_VARIANT)]
        alike = (dataclasses.replace(one, name=ours.name) == ours for one in theirs)
        return ours if any(alike) else None

    def _settings(self, suite: Suite) -> Suite | None:
        own = None if self.matrix is self._session.matrix else self.matrix.suites.get(suite.name)
        if own is not None:
            paths = rooted(own, self.root, self.matrix).paths
            suite = dataclasses.replace(
                own, paths=suite.paths if self._session.request.paths else paths
            )
        if not suite.paths or "--pyargs" in (*suite.args, *self._session.request.pytest_args):
            return suite
        # pytest refuses to run at all if it is given a path or a test that does not exist.
        files = dict.fromkeys(file_of(path) for path in suite.paths)
        present = tuple(
            file
            for file in files
            if (self.root / file).exists() or (suite.setup and self._is_built(file))
        )
        return dataclasses.replace(suite, paths=present) if present else None

    def _is_built(self, file: str) -> bool:
        return self.repository.ignores(self._session.request.root / file)
