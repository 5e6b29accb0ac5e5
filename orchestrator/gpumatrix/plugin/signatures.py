"""Makes the signatures of the failures in a pytest process."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from traceback import walk_tb
from typing import Any

import pytest

from gpumatrix.compat import members_of
from gpumatrix.model import Outcome
from gpumatrix.model.failure import FailureKind, FailureSignature, Frame
from gpumatrix.model.masking import mask
from gpumatrix.plugin.outcomes import Report, message_of
from gpumatrix.plugin.places import Call, place_of
from gpumatrix.text import printable

logger = logging.getLogger(__name__)


class Signatures:
    """A pytest plugin whose one hook is called for failures only.

    ``roots`` hold the project's code. ``temporary`` is the folder of pytest's ``tmp_path``.
    ``hide`` takes secrets out of a message, before masking makes them hard to recognise.
    """

    def __init__(
        self, roots: Sequence[str], temporary: str, hide: Callable[[str], str] = str
    ) -> None:
        self._hide = hide
        self._roots, self._temporary = roots, temporary
        self._folders = [*roots, temporary]
        self._raised: dict[int, tuple[Report, FailureSignature]] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: Report) -> None:
        if call.excinfo is None:
            return
        error = call.excinfo.value
        if isinstance(error, pytest.Collector.CollectError):
            error = error.__cause__ or error
        elif isinstance(error, pytest.FixtureLookupError):
            return  # only its report has words
        try:
            self._raised[id(report)] = (report, self.of_exception(error))
        except Exception:  # the test's patches are still in force, and may break anything
            logger.debug("%s is signed by its message alone", report.nodeid, exc_info=True)

    def take(self, failed: Sequence[Report]) -> FailureSignature | None:
        """The one signature of the reports of a test or a file, the deciding report first."""
        raised, self._raised = self._raised, {}
        subtests = any(hasattr(report, "context") for report in failed)
        found = []
        for report in failed:
            if id(report) in raised:
                signature = raised[id(report)][1]
            elif subtests and not hasattr(report, "context"):
                continue  # it only counts the failed subtests
            else:
                message = self._hide(message_of(report))
                signature = FailureSignature.from_message(Outcome.FAILED, message, self._folders)
            if context := getattr(report, "context", None):
                text, numbers, _ = mask(self._hide(printable(repr(context))), self._folders)
                subtest = Frame("subtest", " ".join([text, *numbers]))
                signature = replace(signature, place=(subtest, *signature.place))
            found.append(signature)
        return found[0].with_others(found[1:]) if found else None

    def of_exception(self, error: BaseException) -> FailureSignature:
        """With the exceptions that it holds, or that led to it."""
        first, *others = map(self._alone, _related(error, set()))
        return first.with_others(others)

    def of_fault(self, fault: BaseException, own: FailureSignature | None) -> FailureSignature:
        """A device's error after a test, with the failure that the test had by itself."""
        return self._alone(fault).with_others([own] if own else [])

    def _alone(self, error: BaseException) -> FailureSignature:
        stack = (
            Call(frame.f_code.co_filename, line or 0, frame.f_code.co_name)
            for frame, line in walk_tb(error.__traceback__)
        )
        message = "\n".join(map(str, [error, *getattr(error, "__notes__", ())]))
        # tmp_path's name ends in a count of the earlier tests with a like name.
        message = re.sub(rf"({re.escape(self._temporary)}/\w*?)\d+\b", r"\1", message)
        return FailureSignature.of(
            type(error).__name__,
            self._hide(message),
            place_of(stack, self._roots),
            self._folders,
            FailureKind.IMPORT if isinstance(error, ImportError) else None,
        )


def _related(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        for member in members_of(error):
            yield from _related(member, seen)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
