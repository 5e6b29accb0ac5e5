"""Seeded properties, on the messages that NumPy and torch really print."""

import random

import numpy as np
import pytest

from gpumatrix.analysis.same_failure import all_fail_like, fails_like
from gpumatrix.model import Attempt, Outcome
from gpumatrix.model.failure import FailureKind, FailureSignature
from gpumatrix.model.results import Discount


def failed(message):
    return Attempt(Outcome.FAILED, message=message)


def compared(library, rng, error=1e-2, share=0.05):
    expected = rng.normal(size=(40, 50))
    actual = expected + error * rng.normal(size=(40, 50)) * (rng.random((40, 50)) < share)
    check = np.testing.assert_allclose
    if library == "torch":
        check = pytest.importorskip("torch").testing.assert_close
    with pytest.raises(AssertionError) as raised:
        check(actual, expected, rtol=1e-5, atol=1e-6)
    return failed(f"AssertionError: {raised.value}")


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("attempts", [1, 2])
@pytest.mark.slow
def test_random_inputs_are_the_same_failure_and_far_worse_ones_are_not(library, attempts):
    rng = np.random.default_rng(attempts)
    for _ in range(40):
        base = [compared(library, rng) for _ in range(attempts)]
        head = compared(library, rng)
        assert fails_like(head, base)
        assert head.failure.cause == base[0].failure.cause
        for worse in ({"error": 1.0}, {"share": 0.5}, {"error": np.nan}):
            assert not fails_like(compared(library, rng, **worse), base)


def test_a_steady_error_has_less_room():
    base, head = (compared("numpy", np.random.default_rng(0), error) for error in (0.01, 0.05))
    assert fails_like(head, [base])
    assert not fails_like(head, [base, base])


def test_the_words_after_a_random_name_count():
    rng = random.Random(0)

    def attempts(ending):
        names = ("".join(rng.choices("abcdefgh", k=9)) for _ in range(2))
        return [failed(f"OSError: buffer {name} is {ending}") for name in names]

    for _ in range(50):
        assert all_fail_like(attempts("full"), attempts("full"))
        assert not all_fail_like(attempts("corrupt"), attempts("full"))


def test_a_number_that_varies_may_not_grow_without_bound():
    base = [failed("assert 0.011 < 0.01"), failed("assert 0.013 < 0.01")]
    assert fails_like(failed("assert 0.02 < 0.01"), base)
    assert not all_fail_like([failed("assert 0.9 < 0.01"), failed("assert 0.95 < 0.01")], base)


def test_each_failure_needs_its_like_among_attempts_that_count():
    old, other = failed("OSError: busy"), failed("KeyError: x")
    assert not all_fail_like([other, old], [old, old])
    assert fails_like(old, [Attempt(Outcome.PASSED), other, old])
    assert not fails_like(Attempt(Outcome.PASSED), [old])
    excused = Attempt(Outcome.FAILED, message=old.message, discounted=Discount.BAD_CARD)
    assert not fails_like(old, [excused])


def test_any_text_has_a_signature_that_is_stored_whole_and_is_like_itself():
    rng = random.Random(0)
    pieces = [
        "array([",
        "1e999",
        "nan",
        "...",
        "/a b/",
        "'",
        "\n",
        "\0",
        "\udc80",
        "-0.",
        "9" * 400,
    ]
    pieces += ["Mismatched elements: 0 / 0", "Max absolute difference: 3.", "E: ", " ", "]", "0"]
    for _ in range(300):
        attempt = failed("".join(rng.choices(pieces, k=rng.randrange(12))))
        assert FailureSignature.from_json(attempt.failure.to_json()) == attempt.failure
        assert fails_like(attempt, [attempt])
        assert attempt.failure.repeats(attempt.failure)


def test_how_much_memory_was_free_does_not_count():
    one, other = (failed(f"OutOfMemoryError: CUDA out of memory. {n} MiB free") for n in (3, 900))
    assert one.failure.kind is FailureKind.OUT_OF_MEMORY
    assert fails_like(one, [other, other])


def test_a_comparison_of_other_arrays_is_another_failure():
    def off_in(elements):
        with pytest.raises(AssertionError) as raised:
            np.testing.assert_allclose(np.ones(elements), np.zeros(elements))
        return failed(f"AssertionError: {raised.value}")

    assert not fails_like(off_in(16), [off_in(200)] * 2)  # an earlier turn of the loop
    assert fails_like(off_in(16), [off_in(200), off_in(100)])  # a random shape


@pytest.mark.parametrize("where", ["k.cuh:{0}", "k.cu({0})", "k.py:{0}:{0}", "k.h:{0}"])
def test_a_compilers_lines_may_move(where):
    one, other = (failed(f"RuntimeError: {where.format(line)}: no wgmma") for line in (7, 31))
    assert fails_like(one, [other, other])


def test_lines_may_move_in_a_triton_kernel():
    def error(before, line):
        excerpt = ["def k(x):", *["    # a comment"] * before, f"    {line}", "    ^"]
        return failed("\n".join([f"CompilationError: at {before + 2}:4:", *excerpt, "no fp8"]))

    assert fails_like(error(3, "tl.dot(a, b)"), [error(0, "tl.dot(a, b)")] * 2)
    assert not fails_like(error(0, "tl.load(a)"), [error(0, "tl.dot(a, b)")] * 2)
