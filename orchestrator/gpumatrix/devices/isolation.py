"""Calls a function in a new process, where a vendor's library can crash or hang harmlessly."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from gpumatrix.devices.vendor import describe
from gpumatrix.text import describe_exit

T = TypeVar("T")

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import main; main()"


class NoAnswer(Exception):
    """The function raised, or its process died or ran out of time."""


def isolated(
    function: Callable[..., T], *arguments: Any, without: Collection[str], seconds: float
) -> T:
    """The process imports as this one does, and has its environment ``without`` some variables."""
    process = subprocess.Popen(
        [sys.executable, "-c", _START, *filter(None, sys.path)],
        env={name: value for name, value in os.environ.items() if name not in without},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    try:
        told, _ = process.communicate(pickle.dumps((function, arguments)), seconds)
    except subprocess.TimeoutExpired:
        process.kill()  # and no wait: a process that is stuck in a driver does not end
        raise NoAnswer(f"it gave no answer within {seconds:g} s") from None
    if not told:
        raise NoAnswer(f"its process {describe_exit(process.returncode)}")
    error, answer = pickle.loads(told)
    if error:
        raise NoAnswer(error)
    return answer  # type: ignore[no-any-return]


def main() -> None:
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the libraries print
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        told: tuple[str | None, Any] = (None, function(*arguments))
    except Exception as error:
        told = (describe(error), None)
    with channel:
        channel.write(pickle.dumps(told))
    os._exit(0)
