"""How long a large matrix takes to load, to lint and to judge by, and an absurd one to refuse.

python benchmarks/matrix.py
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import yaml

from gpumatrix.analysis.rules import Judge
from gpumatrix.errors import UsageError
from gpumatrix.matrix.lint import Collected, lint
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.model import Outcome

RULES, FILES, TESTS = 1000, 200, 100_000
RULE = """\
  - id: rule-{n}
    tests: "tests/test_{file}.py::test_{n}[*]"
    when: {{family: [hopper, blackwell], torch: "<2.9"}}
    expect: fail
    reason: Known.
"""


@contextlib.contextmanager
def timed(what: str) -> Iterator[None]:
    started = time.process_time()
    yield
    print(f"{time.process_time() - started:6.2f} s  {what}")


def growth(rules: int) -> None:
    """Patterns that name no file, with 20 tests for each rule."""
    anywhere = RULE.replace("tests/test_{file}.py", "*")
    text = "version: 1\nrules:\n" + "".join(anywhere.format(n=n) for n in range(rules))
    matrix = parse_matrix(text)
    facts = dataclasses.replace(matrix.hardware["H100"].facts(), torch="2.8.0")
    tests = [f"tests/test_{n // 100}.py::test_{n // 10}[{n}]" for n in range(20 * rules)]
    with timed(f"judge {len(tests):,} results by {rules:,} rules like *::test_x[*]"):
        judge = Judge(matrix.rules, date.today())
        for test in tests:
            judge.judge(test, {}, facts, Outcome.PASSED, "")
    with timed("lint them against those tests"):
        lint(matrix, Path(), date.today(), Collected([facts], [(test, {}) for test in tests]))


def main() -> None:
    with timed("load the first file, with the imports"):
        parse_matrix("version: 1")
    text = "version: 1\nrules:\n" + "".join(RULE.format(n=n, file=n % FILES) for n in range(RULES))
    with timed(f"load {RULES:,} rules"):
        matrix = parse_matrix(text)
    with timed("yaml.safe_load of the same, which checks nothing"):
        yaml.safe_load(text)
    with timed("lint them"):
        lint(matrix, Path(), date.today())
    judge = Judge(matrix.rules, date.today())
    tests = [f"tests/test_{n % FILES}.py::test_{n % 5000}[{n}]" for n in range(TESTS)]
    with timed(f"judge {4 * TESTS:,} results by them"):
        for name in ("L4", "H100", "B200", "MI300"):
            facts = dataclasses.replace(matrix.hardware[name].facts(), torch="2.8.0")
            for test in tests:
                judge.judge(test, {}, facts, Outcome.PASSED, "")
    growth(RULES // 2)
    growth(RULES * 5)
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    for what, absurd in (("an alias bomb", bomb), ("a million brackets", "[" * 10**6)):
        with timed(f"refuse {what}"), contextlib.suppress(UsageError):
            parse_matrix(absurd)


if __name__ == "__main__":
    main()
