"""Makes the signatures of the failures in a pytest process."""

from __future__ import annotations

import logging
import operator
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from subprocess import CalledProcessError
from traceback import walk_tb
from typing import Any

import pytest

from gpumatrix.compat import members_of
from gpumatrix.model import Outcome
from gpumatrix.model.failure import FailureKind, FailureSignature, Frame
from gpumatrix.model.masking import ErrorSize, mask
from gpumatrix.plugin.outcomes import Report, message_of
from gpumatrix.plugin.places import Call, place_of
from gpumatrix.text import printable

logger = logging.getLogger(__name__)

_DEEPEST = 4  # a list may hold itself


class Signatures:
    """A pytest plugin whose hooks are called for failures only.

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
        self._mismatch: ErrorSize | None = None

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        """Of two lists pytest names only the first difference, however many there are."""
        sides = [_flat(side) for side in (left, right) if type(side) in (list, tuple)]
        self._mismatch = None
        if op == "==" and len(sides) == 2 and len(sides[0]) == len(sides[1]):
            mismatched = sum(map(operator.ne, *sides))
            self._mismatch = ErrorSize(mismatched, len(sides[0])) if mismatched else None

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
            self._raised[id(report)] = (report, self._of_report(report, error))
        except Exception:  # the test's patches are still in force, and may break anything
            logger.debug("%s is signed by its message alone", report.nodeid, exc_info=True)

    def take(self, failed: Sequence[Report]) -> FailureSignature | None:
        """The one signature of the reports of a test or a file, the deciding report first."""
        raised, self._raised, self._mismatch = self._raised, {}, None
        subtests = any(hasattr(report, "context") for report in failed)
        found = []
        for report in failed:
            if id(report) in raised:
                signature = raised[id(report)][1]
            elif subtests and not hasattr(report, "context"):
                continue  # it only counts the failed subtests
            else:
                signature = self._of_words(report)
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

    def _of_report(self, report: Report, error: BaseException) -> FailureSignature:
        if hasattr(report.longrepr, "reprlocation_lines"):  # a doctest's exception tells nothing
            return self._of_words(report)
        signature = self.of_exception(error)
        mismatch, self._mismatch = self._mismatch, None
        if isinstance(error, AssertionError) and signature.size is None:
            signature = replace(signature, size=mismatch)
        if isinstance(report, pytest.TestReport) and not hasattr(report.longrepr, "reprcrash"):
            return signature.with_others([self._of_words(report)])  # a plugin has written it
        return signature

    def _of_words(self, report: Report) -> FailureSignature:
        message = self._hide(message_of(report))
        return FailureSignature.from_message(Outcome.FAILED, message, self._folders)

    def _alone(self, error: BaseException) -> FailureSignature:
        stack = (
            Call(frame.f_code.co_filename, line or 0, frame.f_code.co_name)
            for frame, line in walk_tb(error.__traceback__)
        )
        message = "\n".join(map(str, [error, *getattr(error, "__notes__", ())]))
        if isinstance(error, CalledProcessError) and error.stderr:  # its own words are the command
            message += "\n" + os.fsdecode(error.stderr).strip().rpartition("\n")[2]
        # tmp_path's name ends in a count of the earlier tests with a like name.
        message = re.sub(rf"({re.escape(self._temporary)}/\w*?)\d+\b", r"\1", message)
        return FailureSignature.of(
            type(error).__name__,
            self._hide(message),
            place_of(stack, self._roots),
            self._folders,
            FailureKind.IMPORT if isinstance(error, ImportError) else None,
        )


def _flat(values: Any, depth: int = 0) -> list[object]:
    """Only plain values are compared again: any other object counts as equal."""
    if type(values) in (list, tuple) and depth < _DEEPEST:
        return [leaf for value in values for leaf in _flat(value, depth + 1)]
    return [values if type(values) in (bool, int, float, complex, str) else None]


def _related(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        for member in members_of(error):
            yield from _related(member, seen)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
