import random
import re

import pytest

from gpumatrix.matrix.patterns import matches
from gpumatrix.matrix.versions import in_range


def test_only_the_star_is_special():
    randomness = random.Random(0)
    for _ in range(5000):
        pattern = "".join(randomness.choices("ab[?.**", k=randomness.randint(0, 5)))
        text = "".join(randomness.choices("ab[?", k=randomness.randint(0, 5)))
        expected = re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text)
        assert matches(pattern, text) == bool(expected), (pattern, text)


def test_many_stars_do_not_backtrack():
    assert not matches("*a" * 200 + "*b*", "a" * 10_000)


@pytest.mark.parametrize(
    ("version", "text", "expected"),
    [
        ("2.10.0", "<2.7", False),
        ("2.6.1+cu124", "<2.7", True),
        ("2.7.0.dev20250101+cu128", ">=2.7", True),
        ("2.7.0a0+git1234567", "<2.7", False),
        ("2.7.0.dev20250101+cu128", "<2.7.0.dev20250201", True),
        ("2.7.1", "2.7", True),
        ("2.70.0", "2.7", False),
        ("2.7.1", "2.7.x", True),
        ("2.8.0", ">=2.7, <2.9, !=2.8.*", False),
        ("6.2.41133-dd7f95766", ">=6.2", True),
        ("535.54.03", "535", True),
        ("10.0", ">=9", True),
        ("unknown", ">=0", False),
    ],
)
def test_version_ranges(version, text, expected):
    assert in_range(version, text) is expected
