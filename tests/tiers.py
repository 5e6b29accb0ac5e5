"""Marks each test `fast` or `slow`, and keeps Ray out of the fast ones' reach.

A test is slow if its code, its fixtures or the helpers that they call start Ray, a server, a
browser or another Python, or use torch. `@pytest.mark.slow` is for what this does not see, such
as a long computation. Every other test is fast.
"""

import functools
import inspect
import os
import sys
from pathlib import Path

import pytest

# Names in code that make a test slow. `program` finds a server, and `executable` is sys's.
SLOW_NAMES = {"Project", "PrivateRay", "program", "running", "executable", "ray", "torch"}
SLOW_FIXTURES = {"pytester"}
SLOW_PARAMETERS = ("postgresql",)  # its fixture asks for the server only as it runs
TESTS = Path(__file__).parent
# Their tests import torch or Triton, or each build a repository, a store or a report.
SLOW_FOLDERS = {
    *("autotune", "checks", "compiled", "scaledmm"),
    *("deploy", "merge", "released", "report", "reuse"),
}


def _names(code):
    inner = (_names(constant) for constant in code.co_consts if inspect.iscode(constant))
    return {name.partition(".")[0] for name in code.co_names}.union(*inner)


def _functions(thing):
    """Those of a function or a class that are written in the tests' folder."""
    members = vars(thing).values() if inspect.isclass(thing) else [thing]
    unwrapped = (inspect.unwrap(member) for member in members if inspect.isfunction(member))
    ours = f"{TESTS}{os.sep}"
    return [
        f for f in unwrapped if inspect.isfunction(f) and f.__code__.co_filename.startswith(ours)
    ]


@functools.cache
def reaches_something_slow(function):
    waiting, seen = _functions(function), set()
    while waiting:
        if (current := waiting.pop()) not in seen:
            seen.add(current)
            names = _names(current.__code__)
            if names & SLOW_NAMES:
                return True
            for name in names & current.__globals__.keys():
                waiting += _functions(current.__globals__[name])
    return False


def _is_slow(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    fixtures = (each for stack in item._fixtureinfo.name2fixturedefs.values() for each in stack)
    test = getattr(item.function, "hypothesis", None)
    functions = [test.inner_test if test else item.function, *(each.func for each in fixtures)]
    return (
        item.path.relative_to(TESTS).parts[0] in SLOW_FOLDERS
        or bool(SLOW_FIXTURES.intersection(item.fixturenames))
        or any(isinstance(value, str) and value in SLOW_PARAMETERS for value in parameters)
        or any(map(reaches_something_slow, functions))
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "fast: needs no Ray, server or torch; see tests/tiers.py")
    config.addinivalue_line("markers", "slow: any other test")
    config.addinivalue_line("markers", "cpu_only: `joined` has only the node without a GPU")
    config.addinivalue_line("markers", "all_plugins: the nodes of `joined` load every plugin")


def pytest_ignore_collect(collection_path, config):
    is_slow = collection_path.parent == TESTS and collection_path.name in SLOW_FOLDERS
    return (config.option.markexpr == "fast" and is_slow) or None


def pytest_itemcollected(item):
    if not (item.get_closest_marker("slow") or item.get_closest_marker("fast")):
        item.add_marker("slow" if _is_slow(item) else "fast")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("fast") and not item.get_closest_marker("slow"):
            patch.setenv("PYTHONPATH", str(TESTS / "no_ray"), prepend=os.pathsep)
            patch.setattr(sys, "path", [str(TESTS / "no_ray"), *sys.path])
            patch.delitem(sys.modules, "ray", raising=False)
        return (yield)
