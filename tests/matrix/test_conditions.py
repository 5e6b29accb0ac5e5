"""Rules by variant, suite, marker, Python and package, and their ``unless``."""

import itertools
import random

import pytest

from gpumatrix.analysis.compare_scope import rule_changes
from gpumatrix.analysis.rules import Judge
from gpumatrix.errors import UsageError
from gpumatrix.matrix import overlap
from gpumatrix.matrix.lint import Collected, lint
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.matrix.writing import rules_as_yaml
from gpumatrix.model import Outcome
from tests.matrix.samples import TODAY, facts, rules_text, with_rules
from tests.report.helpers import cli

AXES = "variants: {stable: , nightly: }\nsuites: {ops: {paths: ops}, dist: {paths: dist}}\n"
HERE = facts(
    "H100",
    variant="nightly",
    suite="ops",
    python="3.10.4",
    packages=(("flash-attn", "2.8.0.dev1"), ("jax", None)),
    markers=frozenset({"fp8", "slow"}),
)


def rule(conditions):
    return with_rules(f"tests: '*', expect: fail, {conditions}", more=AXES).rules[0]


@pytest.mark.parametrize(
    ("conditions", "holds"),
    [
        ("when: {variant: Nightly, suite: [dist, ops], marker: [fp4, fp8], python: '3.10'}", True),
        ("when: {variant: stable}", False),
        ("when: {suite: dist}", False),
        ("when: {marker: fp4}", False),
        ("when: {python: '>=3.11'}", False),
        ("when: {packages: {Flash_Attn: '>=2.8'}}", True),
        ("when: {packages: {flash-attn: '>=2.8', jax: '>=0'}}", False),
        ("unless: {hardware: H100, variant: nightly}", False),
        ("unless: {hardware: H100, variant: stable}", True),
        ("unless: {marker: slow}", False),
        ("unless: {packages: {jax: '>=0'}}", True),
        ("unless: {}", True),
    ],
)
def test_what_holds_and_reads_back(conditions, holds):
    one = rule(conditions)
    assert one.holds(HERE) == holds
    assert parse_matrix(f"version: 1\n{AXES}rules:\n{rules_as_yaml([one])}").rules == (one,)


def test_a_rule_excuses_nothing_where_its_unless_cannot_be_told():
    died_at_once = facts("H100", variant="stable")
    assert not rule("unless: {torch: '>=2.9'}").holds(died_at_once)
    assert rule("unless: {torch: '>=2.9', variant: nightly}").holds(died_at_once)
    judge = Judge([rule("unless: {marker: fp4}")], TODAY)
    assert judge.judge("a.py", {}, judge.marked(HERE, ()), Outcome.ERROR, "").fails_run


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ("when: {variant: nigtly}", "unknown variant 'nigtly'\nhint: did you mean 'nightly'"),
        ("unless: {suite: op}", "unknown suite 'op'"),
        ("unless: {hardware: }", "unless.hardware: has no value"),
        ("when: {python: 3.10}", "3.10 is ambiguous"),
        ("when: {packages: {}}", "names no package"),
        ("when: {packages: {'jax>=5': '1'}}", "is not a package's name"),
        ("when: {packages: {a_b: '1', A-B: '2'}}", "one package twice"),
        ("when: {packages: [jax]}", "expected a mapping"),
    ],
)
def test_bad_conditions_are_refused(conditions, message):
    with pytest.raises(UsageError) as raised:
        rule(conditions)
    assert "hardware_matrix.yaml:3: rule 'r0': " in str(raised.value)
    assert message in str(raised.value)


CHOICES = {
    "hardware": ["L4", "H100"],
    "variant": ["stable", "nightly"],
    "marker": ["a", "b"],
    "python": ["'<3.12'", "'>=3.12'", "'3.12'"],
    "packages": ["{jax: '<1'}", "{jax: '>=1'}"],
}


def test_lint_finds_an_overlap_exactly_where_there_is_one():
    markers = [frozenset(names) for names in ("", "a", "b", "ab")]
    devices = [facts(name) for name in ("L4", "H100")]
    world = [
        facts(one.hardware, variant=v, markers=m, python=p, packages=(("jax", jax),))
        for one, v, m in itertools.product(devices, ("stable", "nightly", "default"), markers)
        for p, jax in itertools.product(("3.10", "3.12", "3.13", "?"), ("0.5", "2", None))
    ]
    chance, found = random.Random(0), set()

    def some():
        keys = chance.sample(list(CHOICES), chance.randint(0, 2))
        return "{" + ", ".join(f"{key}: {chance.choice(CHOICES[key])}" for key in keys) + "}"

    for _ in range(60):
        pair = [rule(f"when: {some()}, unless: {some()}") for _ in range(2)]
        witness = overlap.witness([r.when for r in pair], devices, [r.unless for r in pair])
        assert bool(witness) == any(all(r.holds(one) for r in pair) for one in world), pair
        found.add(bool(witness))
    assert found == {True, False}


@pytest.fixture
def linted(tmp_path):
    for name in ("ops", "dist"):
        (tmp_path / name).mkdir()
    collected = Collected(
        [facts("L4")],
        [("ops/a.py::x", {}), ("dist/b.py::y", {})],
        suites={"ops/a.py::x": {"ops"}, "dist/b.py::y": {"dist"}},
        markers={"ops/a.py::x": frozenset({"fp8"})},
    )

    def run(*rules, collect):
        matrix = with_rules(*rules, more=AXES)
        return [f.message for f in lint(matrix, tmp_path, TODAY, collected if collect else None)]

    return run


@pytest.mark.parametrize("collect", [False, True])
@pytest.mark.parametrize(
    ("failing", "skipped", "at_odds"),
    [
        ("when: {variant: stable}", "tests: '*', when: {variant: nightly}", False),
        ("when: {variant: stable}", "tests: '*', unless: {variant: stable}", False),
        ("when: {variant: stable}", "tests: '*', unless: {hardware: L4}", True),
        ("when: {suite: ops}", "tests: 'dist/*'", False),
        ("when: {marker: fp8}", "tests: 'dist/*'", False),
        ("when: {marker: fp8}", "tests: '*'", True),
    ],
)
def test_contradictions(linted, collect, failing, skipped, at_odds):
    rules = f"tests: '*', expect: fail, {failing}", f"expect: skip, {skipped}"
    assert ["expects 'skip', but" in one for one in linted(*rules, collect=collect)] == [
        True
    ] * at_odds


def test_rules_that_can_never_apply(linted):
    rules = ("when: {hardware: L4}, unless: {vendor: nvidia}", "when: {marker: fp88}")
    assert linted(*(f"tests: '*', expect: fail, {one}" for one in rules), collect=True) == [
        "rule 'r0': 'unless' holds wherever 'when' does: vendor nvidia",
        "rule 'r1': 'marker' or 'suite' leaves no collected test",
    ]


def test_a_gate_names_an_unless_that_lifts_less():
    def changes(old, new):
        return rule_changes([rule(f"unless: {old}")], [rule(f"unless: {new}")])

    assert changes("{hardware: L4}", "{}") == ["widens rule 'r0': now also with hardware L4"]
    assert changes("{hardware: [L4, H100]}", "{hardware: L4}")
    assert changes("{hardware: L4}", "{hardware: L4, suite: ops}")
    assert not changes("{hardware: L4}", "{hardware: [L4, H100]}")


def test_explain_goes_through_the_variants(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpumatrix.devices.discovery.discover", list)
    text = rules_text(
        "tests: '*', expect: fail, when: {suite: ops, marker: fp8, packages: {no_such: '>=5'}}, "
        "unless: {variant: stable}"
    )
    (tmp_path / "hardware_matrix.yaml").write_text(text + AXES)
    said = cli("explain", "ops/a.py::x", "--marker=fp8", "--fact=no_such=5.1")[1]
    stable, nightly = said.split("ops/a.py::x on cpu (nightly)")
    assert "unless: this has variant stable" in stable
    assert "\napplies: r0" in nightly
    said = cli("explain", "dist/a.py::x", "--marker=slow", "--variant=nightly")[1]
    assert "it wants suite ops, but this is dist" in said
    assert "it wants marker fp8, but the test has no such marker" in said
    assert "which is not installed here (give --fact no-such=VERSION)" in said
