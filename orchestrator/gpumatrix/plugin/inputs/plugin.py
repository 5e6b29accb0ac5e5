"""Tells the inputs that a process meets apart by test."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from typing import Any

import pytest

from gpumatrix.model.inputs import Input, InputKind, Observed
from gpumatrix.plugin.inputs.observer import Observer
from gpumatrix.plugin.marks import is_benchmark
from gpumatrix.text import printable

_BLIND = Input(InputKind.UNSEEN, name="is timed or profiled, or ran after a test that was")
_CACHES = ("TRITON_CACHE_DIR", "TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")


class InputsPlugin:
    """Observes from its making on, so it is made before pytest starts.

    ``post`` is given an ``Observed`` after collection and after each test. ``temporary`` is
    pytest's folder for this process, and ``cache`` is gpumatrix's. ``observer`` is one that a fork
    server has started.
    """

    def __init__(
        self,
        root: str,
        post: Callable[[Observed], None],
        temporary: str,
        *,
        cache: str = "",
        worker: int = 0,
        observer: Observer | None = None,
    ) -> None:
        self._post, self._worker = post, worker
        scratch = [os.path.dirname(temporary), cache, *(os.environ.get(n, "") for n in _CACHES)]
        if observer is None:
            observer = Observer(root)
            observer.follow_calls()
        self._trace, self._calls, self._accesses = observer.trace, observer.calls, observer.accesses
        for folder in filter(None, scratch):
            self._trace.origins.add_scratch(folder)
        self._accesses.begin_session(temporary)
        # By a fixture's name, and by the start of the ids that can see it.
        self._of_fixtures: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        # By the same two: the tests that have used a wider fixture since it was set up.
        self._users: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._before_teardown: dict[object, set[int]] = {}
        self._torn_down: list[tuple[list[str], set[int]]] = []
        self._note_earlier_imports()

    def pytest_collection_finish(self) -> None:
        self._report(None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        trace, test = self._trace, printable(item.nodeid)
        if is_benchmark(item):
            self._calls.stop()  # it would show in the timings
        if trace.used:
            self._report(None)
        trace.begin_test()
        self._accesses.writer = test
        try:
            return (yield)
        finally:
            self._accesses.writer = ""
            if not isinstance(item, pytest.Function) and (path := self._in_project(item.path)):
                trace.used.add(trace.number(Input(InputKind.CONTENT, path)))  # such as a doctest
            if not self._calls.is_watching:
                trace.used.add(trace.number(_BLIND))
            self._report(test)
            self._report_teardowns()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: Any
    ) -> Generator[None, object, object]:
        """A wider fixture is set up in one test, and serves many."""
        if fixturedef.scope == "function":
            return (yield)
        trace, accesses = self._trace, self._accesses
        outer, writer = trace.used, accesses.writer
        trace.used, accesses.writer = set(), ""
        try:
            return (yield)
        finally:
            code = getattr(fixturedef.func, "__code__", None)
            if code is None or "getfixturevalue" in code.co_names:
                self._use_fixtures(request._fixture_defs, request._pyfuncitem)
            self._of_fixtures[fixturedef.argname][getattr(fixturedef, "baseid", "")] |= trace.used
            trace.used |= outer
            accesses.writer = writer
            # The finalizer that is added last runs first.
            fixturedef.addfinalizer(lambda: self._begin_teardown(fixturedef))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        """A wider fixture is torn down in the last test of its scope, which may not use it."""
        if (outer := self._before_teardown.pop(fixturedef, None)) is None:
            return
        trace, name, start = self._trace, fixturedef.argname, getattr(fixturedef, "baseid", "")
        users = self._users.pop((name, start), [])
        if new := trace.used - self._of_fixtures[name][start]:
            self._torn_down.append((users, new))
        trace.used |= outer

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        asked = getattr(getattr(item, "_request", None), "_fixture_defs", ())
        self._use_fixtures({*getattr(item, "fixturenames", ()), *asked}, item)

    def pytest_unconfigure(self) -> None:
        self._calls.stop()

    def _begin_teardown(self, fixturedef: object) -> None:
        self._before_teardown[fixturedef], self._trace.used = self._trace.used, set()

    def _report_teardowns(self) -> None:
        """A further report of a test adds to its inputs."""
        while self._torn_down:
            users, used = self._torn_down.pop()
            for test in dict.fromkeys(users):
                self._post(Observed(self._worker, (), {}, test, tuple(used)))

    def _use_fixtures(self, names: Iterable[str], item: pytest.Item) -> None:
        for name in self._of_fixtures.keys() & names:
            for start, used in self._of_fixtures[name].items():
                if start == "." or item.nodeid.startswith(start):
                    self._trace.used |= used
                    self._users[name, start].append(printable(item.nodeid))

    def _in_project(self, path: object) -> str | None:
        return self._trace.origins.in_project(str(path))

    def _note_earlier_imports(self) -> None:
        """Those of a fork server, or of a sitecustomize."""
        for name, module in list(sys.modules.items()):
            if "." not in name:
                self._trace.note(Input(InputKind.IMPORT, name=name), None)
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and (path := self._in_project(os.path.abspath(file))):
                self._trace.note(Input(InputKind.CONTENT, path), None)

    def _report(self, test: str | None) -> None:
        self._accesses.note_libraries()
        self._post(self._trace.report(self._worker, test))
