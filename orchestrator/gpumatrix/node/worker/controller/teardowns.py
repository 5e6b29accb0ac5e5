"""Notices when the teardown of something that tests share fails: a class, a module, the session.

pytest gives that error to whichever test came last. It would pass if it were retried alone.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest
from _pytest.fixtures import FixtureDef

_NO_FAILURES = (pytest.skip.Exception, pytest.xfail.Exception, pytest.exit.Exception)


class SharedTeardowns:
    """A pytest plugin for workers."""

    def __init__(self) -> None:
        self._errors: list[tuple[str, BaseException]] = []

    def take(self) -> list[tuple[str, BaseException]]:
        """What has failed since the last call, such as "the session fixture db", and how."""
        errors, self._errors = self._errors, []
        return errors

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: FixtureDef[Any]) -> Generator[None, Any, Any]:
        if fixturedef.scope != "function" and "finish" not in vars(fixturedef):
            what = f"the {fixturedef.scope} fixture {fixturedef.argname}"
            fixturedef.finish = self._watched(fixturedef.finish, what)  # type: ignore[method-assign]
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: Any) -> None:
        add = session._setupstate.addfinalizer

        def addfinalizer(finalizer: Any, node: pytest.Item | pytest.Collector) -> None:
            shared = not isinstance(node, pytest.Item)
            what = node.nodeid or "the session" if shared else ""
            add(self._watched(finalizer, what) if shared else finalizer, node)

        session._setupstate.addfinalizer = addfinalizer

    def _watched(self, teardown: Any, what: str) -> Any:
        def watched(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            try:
                return teardown(*arguments, **options)
            except (Exception, pytest.fail.Exception) as error:
                known = any(error is other for _, other in self._errors)
                if not (known or isinstance(error, _NO_FAILURES)):
                    self._errors.append((what, error))
                raise

        return watched
