"""Which teardowns and hooks are there to fail a session."""

from types import SimpleNamespace

import pytest

from gpumatrix.node.worker.controller.last_steps import last_step


def returns():
    assert pytest
    return 1


def cleans_up(cache):
    assert cache
    yield
    cache.remove_checkpoints()  # this does not raise


def asserts(buffers):
    yield
    assert not buffers


def calls_a_check(pool):
    yield
    pool.check_no_leaks()


def finalizes(request):
    request.addfinalizer(lambda: pytest.fail("leak"))


@pytest.mark.parametrize(
    ("function", "scope", "is_check"),
    [
        (returns, "session", None),
        (asserts, "function", None),
        (cleans_up, "session", False),
        (asserts, "module", True),
        (calls_a_check, "session", True),
        (finalizes, "session", True),
    ],
)
def test_fixtures(request, function, scope, is_check):
    class Fixture:
        func, argname = staticmethod(function), "f"

    Fixture.scope = scope
    info = SimpleNamespace(name2fixturedefs={"f": [Fixture()]})
    item = SimpleNamespace(_fixtureinfo=info, parent=request.node.parent)
    step = last_step(SimpleNamespace(items=[item], config=SimpleNamespace(hook=None)))
    assert (step and step.is_check) is is_check
