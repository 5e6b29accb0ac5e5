"""`gpumatrix adopt`, on stored runs that the matrix's own rules have judged."""

import random
from datetime import date

import pytest

from gpumatrix.analysis.rules import Judge
from gpumatrix.matrix import load_matrix
from gpumatrix.model import Facts, Outcome, Target
from gpumatrix.store import Store
from tests.report.helpers import cli
from tests.store.samples import add_run, result

pytestmark = pytest.mark.slow

NO_FP8 = "NotImplementedError: no fp8"
H100, L4 = Target("unit", "default", "H100"), Target("unit", "default", "L4")
CASES = {
    f"t.py::test_k[{dtype}-{n}]": {"dtype": dtype, "n": str(n)}
    for dtype in ("bf16", "fp8", "fp4")
    for n in range(50)
}


@pytest.fixture
def matrix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GPUMATRIX_STORE", raising=False)
    return tmp_path / "hardware_matrix.yaml"


def run(error_of, targets=(H100,), cases=CASES, **more):
    """Stores a run in which ``error_of(target, params)`` fails. Gives what fails the run."""
    rules = load_matrix().rules
    judge, results = Judge(rules, date.today()), []
    for target in targets:
        for test, params in cases.items():
            error = error_of(target, params) or ""
            outcome = Outcome.FAILED if error else Outcome.PASSED
            judged = judge.judge(test, params, Facts(target.hardware).on(target), outcome, error)
            told = {"rule": judged.rule, "fails_run": judged.fails_run, "message": judged.message}
            place = {"hardware": target.hardware, "suite": target.suite, "variant": target.variant}
            results.append(result(test, judged.outcome, params=params, **place, **told))
    with Store.open(".gpumatrix") as store:
        add_run(store, results, rules=tuple(rule.as_json() for rule in rules), **more)
    return [one.key for one in results if one.fails_run]


def small_floats(target, params):
    return params["dtype"] != "bf16" and NO_FP8


def only_fp4(target, params):
    return params["dtype"] == "fp4" and NO_FP8


def test_a_red_suite_turns_green_and_still_sees_other_failures(matrix):
    assert len(run(small_floats, [H100, L4])) == 200
    assert "added 1 rule for 200 failures" in cli("adopt")[1]
    written = matrix.read_text()
    assert len(written.splitlines()) < 12
    assert (cli("adopt")[0], matrix.read_text()) == (0, written)
    assert run(small_floats, [H100, L4]) == []
    assert len(run(lambda t, p: (p["dtype"] == "fp8" and "ValueError: x") or only_fp4(t, p))) == 50
    assert len(run(lambda *_: NO_FP8)) == 50


def test_a_stale_rule_is_narrowed_and_then_removed(matrix):
    run(small_floats)
    cli("adopt", "--reason", "Not ported.", "--expires", "2099-01-31")
    assert len(run(only_fp4)) == 50
    assert "narrowed" in cli("adopt")[1]
    (rule,) = load_matrix().rules
    assert (rule.params, rule.reason, rule.expires.year) == (
        {"dtype": ("fp4",)},
        "Not ported.",
        2099,
    )
    run(lambda *_: None)
    assert "removed" in cli("adopt")[1]
    assert load_matrix().rules == ()


def test_a_rule_stays_for_hardware_that_the_run_lacks(matrix):
    run(small_floats, [H100, L4])
    cli("adopt")
    run(lambda *_: None, [H100])
    cli("adopt")
    assert run(lambda t, p: t == L4 and small_floats(t, p), [H100, L4]) == []


STALE = """\
- id: old  # beside
  # inside
  tests: '*[bf16-#*'
  expect: skip
  reason: |
    Kept # as text
- id: stale  # beside the stale one
  tests: ['*[bf16-*']
  expect: fail
  reason: >
    Folded.

# below
"""
FILES = {
    "no rules": "# top\nversion: 1  # beside",
    "empty": "version: 1\nrules:  # beside\n#  - id: example\nmain_branch: main # last\n",
    "brackets": "version: 1\nrules: []  # none yet\n# end\n",
    "one line": "version: 1\nrules: [{id: s, tests: '*[bf16-*', expect: fail, reason: R}] # c\n",
    "at the margin": f"version: 1\nrules:\n{STALE}main_branch: main\n",
    "indented": "---\nversion: 1\nrules:\n"
    + "".join(f"    {x}\n" for x in STALE.split("\n"))
    + "...\n",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_comments_and_line_ends_are_kept(matrix, text, newline):
    matrix.write_text(text, newline=newline, encoding="utf-8-sig")
    run(small_floats)
    assert cli("adopt")[0] == 0
    saved = matrix.read_bytes().decode()
    assert saved.startswith("\ufeff") and saved.count("\n") == saved.count(newline)
    comments = (line[line.index("#") :] for line in text.splitlines() if "#" in line)
    assert [comment for comment in comments if comment not in saved] == []
    assert run(small_floats) == []


def test_a_narrowed_run_gives_no_wildcard(matrix):
    run(small_floats, cases=dict(list(CASES.items())[60:65]), request={"pytest_args": ["-k", "x"]})
    cli("adopt")
    assert len(run(small_floats)) == 95


@pytest.mark.parametrize(
    ("rest", "added"),
    [
        ("expect: fail", False),
        ("expect: skip", False),
        ("expect: fail, when: {marker: fp8}", True),
        ("expect: fail, unless: {hardware: H100}", True),
        ("expect: fail, error: ValueError", True),
        ("expect: crash", True),
    ],
)
def test_a_rule_written_since_the_run_counts_only_for_what_it_expects(matrix, rest, added):
    run(only_fp4)
    matrix.write_text(f"version: 1\nrules:\n- {{id: a, tests: '*fp4*', reason: R, {rest}}}\n")
    assert ("added 1 rule for 50 failures" in cli("adopt")[1]) == added


@pytest.mark.parametrize("unless", ["hardware: L4", "variant: b"])
def test_no_rule_is_left_for_where_a_mended_one_never_held(matrix, unless):
    rule = f"{{id: a, tests: '*fp4*', unless: {{{unless}}}, expect: fail, reason: R}}"
    variants = "variants: {default: {}, b: {}}\n" * ("variant" in unless)
    matrix.write_text(f"version: 1\n{variants}rules:\n- {rule}\n")
    run(lambda *_: None, [L4] if "L4" in unless else [H100])
    run(lambda *_: None, [H100])
    assert "removed a" in cli("adopt")[1]


def plan_last_run(planned):
    with Store.open(".gpumatrix") as store:
        (last,) = store.runs(limit=1)
        store.plan_targets(last.id, planned)
        for target, tests in planned.items():
            if tests:
                store.set_planned(last.id, target.suite, target.hardware, tests, target.variant)


def test_a_run_that_lacks_a_shard_gives_no_wildcard(matrix):
    run(small_floats, cases=dict(list(CASES.items())[60:65]))
    plan_last_run({H100: len(CASES)})
    cli("adopt")
    assert len(run(small_floats)) == 95


@pytest.mark.parametrize("missing", ["job", "shard"])
def test_a_rule_is_not_narrowed_by_a_run_that_lacks_some_of_its_tests(matrix, missing):
    matrix.write_text("version: 1\nvariants: {a: {}, b: {}}\n")
    targets = [Target("unit", variant, name) for variant in "ab" for name in ("L4", "H100")]
    run(small_floats, targets)
    cli("adopt")
    before = matrix.read_text()
    if missing == "job":
        run(only_fp4, targets[1:])
        plan_last_run({targets[0]: None})
    else:
        run(only_fp4, targets, dict(list(CASES.items())[:100]))
        plan_last_run(dict.fromkeys(targets, len(CASES)))
    code, said = cli("adopt")
    assert (code, matrix.read_text()) == (1, before)
    assert "the run lacks results of" in said


def test_a_dry_run_and_an_interrupted_run_write_nothing(matrix):
    run(small_floats)
    assert "+    expect: fail" in cli("adopt", "--dry-run")[1]
    run(small_floats, interrupted=True)
    assert (cli("adopt")[0], matrix.exists()) == (2, False)


@pytest.mark.parametrize("seed", range(6))
def test_after_any_two_runs_the_rules_expect_the_second_exactly(matrix, seed):
    matrix.write_text("version: 1\nvariants: {a: {}, b: {}}\nsuites: {x: {}, y: {}}\n")
    chance = random.Random(seed)
    targets = [Target(s, v, h) for s in "xy" for v in "ab" for h in ("L4", "H100")]
    cases = {
        f"{file}.py::test_{name}[{n}]": {"n": str(n), "name": name, "file": file}
        for file in "uv"
        for name in "pq"
        for n in range(3)
    }
    for _ in range(2):
        traits = [*{v for t in targets for v in t}, *"uvpq012"]
        causes = [(set(chance.sample(sorted(traits), 2)), f"E{i % 2}: bad") for i in range(4)]

        def error_of(target, params, causes=causes):
            return next((e for needs, e in causes if needs <= {*target, *params.values()}), None)

        run(error_of, targets, cases)
        assert cli("adopt")[0] == 0
        assert run(error_of, targets, cases) == []


def test_the_rule_for_a_broken_import_goes_stale_once_it_is_mended(matrix):
    def broken(*_):
        return "ModuleNotFoundError: cute"

    run(broken, cases={"t.py": {}})
    assert cli("adopt")[0] == 0
    assert run(broken, cases={"t.py": {}}) == []
    assert len(run(lambda *_: None)) == len(CASES)
    assert "removed" in cli("adopt")[1]


def test_the_rule_for_a_broken_command_is_for_its_suite_and_goes_stale(matrix):
    matrix.write_text("version: 1\nsuites: {unit: {command: a}, other: {command: b}}\n")
    other, whole = H100._replace(suite="other"), {"(command)": {}}
    run(lambda *_: "no report", cases=whole)
    assert cli("adopt")[0] == 0
    assert run(lambda *_: "no report", [H100, other], whole) == [(other, "(command)")]
    assert run(lambda *_: None, [H100, other], {"k::a": {}}) == [(H100, "k::a")]
    assert "removed" in cli("adopt")[1]


def test_a_command_that_fails_beside_its_passing_tests_gets_a_rule_of_its_own(matrix):
    matrix.write_text("version: 1\nsuites: {unit: {command: a}}\n")
    cases = {"(command)": {}, "k::a": {"passes": "yes"}}
    run(lambda _, params: not params and "no failure explains that", cases=cases)
    assert cli("adopt")[0] == 0
    assert run(lambda _, params: not params and "no failure explains that", cases=cases) == []
