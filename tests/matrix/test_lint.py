import pytest

from gpumatrix.matrix.explain import explain
from gpumatrix.matrix.lint import Collected, lint
from tests.matrix.samples import TODAY, facts, with_rules

TESTS = [
    ("t/a.py::test_x[512]", {"K": "512"}),
    ("t/a.py::test_x[640]", {"K": "640"}),
    ("t/a.py::test_y", {}),
]


@pytest.fixture
def linted(tmp_path):
    (tmp_path / "t").mkdir()
    for name in ("a.py", "gpu.py"):
        (tmp_path / "t" / name).touch()

    def run(*rules, collect=False, more=""):
        collected = Collected([facts("L4")], TESTS, {"t/gpu.py"}) if collect else None
        found = lint(with_rules(*rules, more=more), tmp_path, TODAY, collected)
        return "\n".join(
            f"{'' if f.certain else 'note '}{f.line}: {f.message} ({f.hint})" for f in found
        )

    return run


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("hardware: L4, family: hopper, torch: '<3'", "hardware L4 together with family hopper ("),
        ("vendor: amd, capability: '>=9'", "vendor amd together with capability >=9"),
        ("family: cdna3, cuda: '12'", "family cdna3 together with cuda 12"),
        ("cuda: '12', rocm: '6'", "cuda 12 together with rocm 6"),
        ("torch: '<2.7,>=2.7'", "torch <2.7,>=2.7"),
        ("family: hopper, capability: '<9'", "capability <9"),
    ],
)
def test_rules_that_no_device_can_meet(linted, when, cause):
    found = linted(f"tests: a, expect: fail, when: {{{when}}}")
    assert found.startswith("3: rule 'r0': no device can have")
    assert cause in found


@pytest.mark.parametrize(
    "when",
    [
        "family: ampere",
        "family: blackwell, capability: '>=12'",
        "capability: '>14'",
        "arch: gfx1250, rocm: '>7'",
        "hardware: X1, family: ada",
        "torch: '>2.7,<2.7.1'",
        "torch: '>=2.7,!=2.7.*'",
    ],
)
def test_rules_for_cards_that_the_matrix_does_not_list(linted, when):
    assert linted(f"tests: a, expect: fail, when: {{{when}}}", more="hardware: [X1]") == ""


def test_expiry_and_paths(linted):
    rules = [f"tests: a, expect: fail, expires: 2030-{day}" for day in ("05-31", "06-01")]
    found = linted(*rules, more="suites: {s: {paths: [t, nowhere]}}").splitlines()
    assert [line.partition(" (")[0] for line in found] == [
        "3: rule 'r0': expired on 2030-05-31",
        "5: suite 's': no such path 'nowhere'",
    ]


FIRST = "tests: 't/a.py::*', except: '*_y', expect: fail, when: {family: hopper, torch: '<2.9'}"


@pytest.mark.parametrize("collect", [False, True])
def test_contradictions_name_a_test_and_a_device(linted, collect):
    second = (
        "tests: 't/a.py::test_x[512]', expect: skip, when: {capability: '>=8.9', torch: '>=2.8'}"
    )
    assert linted(FIRST, second, collect=collect).startswith(
        "4: rule 'r1': expects 'skip', but rule 'r0' (line 3) expects 'fail', "
        "for t/a.py::test_x[512] on H100 with torch <2.9 and torch >=2.8 ("
    )


@pytest.mark.parametrize("collect", [False, True])
@pytest.mark.parametrize(
    "rules",
    [
        (FIRST, "tests: 't/*', expect: skip, when: {torch: '>=2.9'}"),
        (FIRST, "tests: 't/*', expect: skip, when: {vendor: amd}"),
        (FIRST, "tests: 't/a.py::test_y', expect: skip"),
        (FIRST, "tests: 't/*', expect: fail, error: other"),
        ("tests: '*_x*', expect: fail", "tests: '*_y*', expect: skip"),
        (
            "tests: '*', params: {K: 512}, expect: fail",
            "tests: '*', params: {K: 640}, expect: skip",
        ),
        (
            "tests: '*', params: {K: 512}, expect: fail",
            "tests: 't/a.py::test_x[640]', expect: skip",
        ),
        ("tests: '*', expect: fail, strict: false", "tests: '*', expect: crash, strict: false"),
    ],
)
def test_rules_that_only_look_contradictory(linted, rules, collect):
    assert linted(*rules, collect=collect) == ""


def test_collection_shows_overlaps_that_patterns_do_not(linted):
    rules = "tests: '*_x*', expect: fail", "tests: '*640*', expect: skip"
    assert "for t/a.py::test_x[640]" in linted(*rules, collect=True)


@pytest.mark.parametrize(
    ("rule", "note", "text"),
    [
        ("tests: 't/a.py::test_z'", False, "did you mean 't/a.py::test_y'"),
        (
            "tests: ['t/a.py::*', 't/b.py::*']",
            False,
            "there is no t/b.py (did you mean 't/a.py::*'",
        ),
        ("tests: 't/b.py::*', when: {vendor: amd}", False, "there is no t/b.py"),
        ("tests: 't/a.py::test_x'", False, "write 't/a.py::test_x[*]'"),
        ("tests: 't/a.py'", False, "write 't/a.py::*'"),
        ("tests: 't/*', params: {k: 512}", False, "the parameter 'k' (use one of K)"),
        ("tests: 't/*', params: {K: 1}, when: {family: ada}", False, "K is 512, 640"),
        ("tests: 't/a.py::test_y', except: '*'", False, "leaves no collected test"),
        ("tests: 't/a.py::test_z', when: {family: blackwell}", True, "the pool lacks"),
        ("tests: 't/a.py::test_x[1]'", True, "the pool lacks"),
        ("tests: 't/gpu.py::test_z'", True, "could not be collected here"),
        ("tests: 't/*', except: '*_z'", True, "the exception '*_z'"),
    ],
)
def test_rules_that_match_no_test(linted, rule, note, text):
    profile = "profiles: {nightly: {hardware: [L4, B200]}}"
    found = linted(f"{rule}, expect: fail", collect=True, more=profile)
    assert text in found
    assert found.startswith("note") == note


def test_a_rule_for_a_file_that_cannot_be_collected_is_sound(linted):
    assert linted("tests: 't/gpu.py::*', expect: fail", collect=True) == ""


def test_explain_gives_each_obstacle():
    matrix = with_rules(
        "tests: 'b.py::*', expect: skip",
        "tests: 'a.py::*', expect: fail, error: boom, when: {family: hopper}",
        "tests: '*', except: '*[1]', params: {K: 2}, expect: skip, expires: 2020-01-01,"
        " when: {vendor: amd, torch: '<2', triton: '<3'}",
    )
    lines = explain(matrix.rules, "a.py::t[1]", {"K": "1"}, facts("H100", torch="2.9"), TODAY)
    assert list(lines)[4:] == [
        "applies: r1 (line 4)",
        "  expect fail: a failure or an error whose message matches 'boom' is xfailed",
        "  a pass is xpassed, and fails the run",
        "  reason: why1",
        "",
        "does not apply: r2 (line 5)",
        "  except: *[1]",
        "  params: it wants K 2, but the test has 1",
        "  when: it wants vendor amd, but this is nvidia",
        "  when: it wants torch <2, but this is 2.9",
        "  when: it wants triton <3, which is not known here (give --fact triton=VERSION)",
        "  expires: it expired on 2020-01-01",
        "does not apply: r0 (line 3)",
        "  tests: it is about b.py::*",
    ]
