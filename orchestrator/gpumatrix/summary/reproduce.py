"""The command that runs a result's test again, as its run did."""

from __future__ import annotations

import dataclasses
import os
import re
import shlex

from gpumatrix.model import DEFAULT_VARIANT, Result, Run

# What gpumatrix has put into an id, and pytest does not know: the number of a repeated id, or
# parameters that hold a hidden secret.
_ADDED = re.compile(r" #\d+$|\[.*\$\{\w+\}.*\]$", re.DOTALL)


def reproduce(run: Run, result: Result) -> str:
    """On the same hardware and in the same variant, and after its polluter if it has one.

    The suite and the variant bring their interpreter, variables, arguments and build.
    """
    if of_job := run.request.get("by_target", {}).get(str(result.target)):
        run = dataclasses.replace(run, request=of_job)
    request = run.request
    switches = [f"{name}={value}" for name, value in request.get("switches", {}).items()]
    words = ["env", *switches] if switches else []
    words += ["gpumatrix", "run", *request.get("reproduce", {}).get(result.suite, [])]
    words += _arguments(run, result)
    if result.polluter:
        words += ["--in-order", "--retries", "0"]
    words += ["--hardware", result.hardware]
    if {result.variant, *run.variants} != {DEFAULT_VARIANT} or request.get("variants"):
        words += ["--variant", result.variant]
    if pytest_args := request.get("pytest_args"):
        words += ["--", *pytest_args]
    return " ".join(shell_word(str(word)) for word in words)


def _arguments(run: Run, result: Result) -> list[str]:
    """What pytest cannot be asked for by itself is reproduced by all that the run asked for."""
    is_part = "::" in result.test or (
        result.test.endswith(".py") and os.path.basename(result.test) != "conftest.py"
    )
    if not is_part or result.suite in run.request.get("whole_suites", ()):
        return list(run.request.get("paths", ()))
    return [_argument(run, result, test) for test in (result.polluter, result.test) if test]


def _argument(run: Run, result: Result, test: str) -> str:
    """A node id is relative to pytest's rootdir, and an argument to where the run was started."""
    path, separator, rest = test.partition("::")
    if rootdir := run.request.get("rootdirs", {}).get(result.suite):
        path = os.path.normpath(os.path.join(rootdir, path))
    test = path + separator + _ADDED.sub("", rest)
    return f"./{test}" if test.startswith(("-", "@")) else test


def shell_word(word: str) -> str:
    """Quoted for a shell, on one line."""
    if word.isprintable():
        return shlex.quote(word)
    try:
        data = os.fsencode(word)
    except UnicodeEncodeError:
        data = word.encode(errors="surrogatepass")
    plain = set(range(32, 127)) - set(b"'\\")
    return "$'" + "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in data) + "'"
