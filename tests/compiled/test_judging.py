"""Which cases a recording makes, and what their builds mean. No compiler takes part."""

import json

import pytest

from gpumatrix.analysis.compiled.cases import Recorded, cases_of
from gpumatrix.analysis.compiled.judging import compare, summarise
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Matrix
from gpumatrix.matrix.hardware import Hardware
from gpumatrix.model import Verdict
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.compiled import Build, Card, Definition, KernelSource, Sources, Status
from gpumatrix.model.compiling import Specialisation
from gpumatrix.workflows.compile.check import Side, find
from gpumatrix.workflows.compile.recording import cards_of

FULL, RECORDED, FIRST = Autotune.FULL, Autotune.RECORDED, Autotune.FIRST
L4 = Card("L4", "sm_89", 99 << 10)
FUNCTIONS = json.dumps([{"module": "ops", "name": "k", "file": "ops.py"}])
TUNED = KernelSource(
    content="a",
    functions=(Definition("ops.py", "k"),),
    is_tuned=True,
    tuned_names=frozenset({"BLOCK"}),
)
FITS = Build(Status.FITS, shared_memory=1024, registers=32, spills=0, matrix_instructions=True)
LARGE = Build(Status.TOO_LARGE, "112 KiB", shared_memory=112 << 10)
BROKEN = Build(Status.DOES_NOT_COMPILE, "no", ends_tuning=True)
UNKNOWN = Build(Status.NOT_CHECKED, "killed")


def use(block, width=64, policies=(FULL,), autotune=FULL):
    arguments = {
        "target": ["cuda", 90, 32],
        "signature": {"x": "*fp16", "WIDTH": "constexpr", "BLOCK": "constexpr"},
        "constants": [[[1], width], [[2], block]],
        "attrs": [],
        "options": {},
        "strict": False,
    }
    return Recorded(Specialisation(FUNCTIONS, json.dumps(arguments), ()), "t", policies, autotune)


RECORDS = [use(64, policies=(FULL, FIRST)), use(32), use(128, policies=(FULL, RECORDED))]


def cases(records=RECORDS, source=TUNED):
    return cases_of(records, {FUNCTIONS: source})


def blocks(case):
    return [dict(config)["BLOCK"] for config in case.configs]


@pytest.mark.parametrize("source", [TUNED, KernelSource(content="a")], ids=["decorator", "call"])
def test_the_winner_comes_first_and_then_the_smallest(source):
    assert [blocks(case) for case in cases(source=source)] == [[128, 32, 64]]


def test_a_launch_that_only_took_a_known_winner_may_choose_any_config():
    records = [*RECORDS, use(128, width=256, policies=(FULL, RECORDED))]
    assert [blocks(case) for case in cases(records)] == [[128, 32, 64]] * 2
    assert blocks(cases(records, TUNED._replace(is_pruned=True))[0]) == [128]


def test_a_config_keeps_its_stages_where_the_default_is_another():
    (case,) = cases()
    given = json.loads(case.specialisation(case.configs[1]).arguments)
    assert (given["options"]["num_stages"], given["constants"]) == (3, [[[1], 64], [[2], 32]])


@pytest.mark.parametrize(
    ("builds", "status"),
    [
        ([LARGE, FITS], Status.FITS),
        ([LARGE] * 3, Status.TOO_LARGE),
        ([FITS, BROKEN], Status.DOES_NOT_COMPILE),
        ([LARGE, UNKNOWN], Status.NOT_CHECKED),
    ],
)
def test_configs_are_judged_as_an_autotuner_would(builds, status):
    assert summarise(L4, cases()[0], builds).build.status is status


def test_one_recorded_config_of_many_proves_nothing():
    (case,) = cases([use(64, policies=tuple(Autotune), autotune=FIRST)])
    assert summarise(L4, case, [LARGE]).build.status is Status.NOT_CHECKED


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (FITS, FITS, None),
        (FITS, LARGE, "no_longer_fits"),
        (FITS, BROKEN, "no_longer_compiles"),
        (FITS, FITS._replace(spills=8), "now_spills"),
        (FITS._replace(spills=8), FITS._replace(spills=24), None),
        (FITS._replace(spills=8), FITS._replace(spills=400), "now_spills"),
        (FITS, FITS._replace(matrix_instructions=False), "no_matrix_instructions"),
        (FITS, UNKNOWN, "not_checked"),
        (UNKNOWN, LARGE, "not_checked"),
        (LARGE, LARGE, "advice"),
        (None, LARGE, "advice"),
        (LARGE, FITS, None),
    ],
)
def test_only_what_the_change_has_made_worse_is_a_finding(old, new, kind):
    (case,) = cases()
    remark = compare(summarise(L4, case, [new]), old and summarise(L4, case, [old]))
    assert (remark and remark.kind) == kind


class Toolchain:
    def __init__(self, source, build):
        self.source, self.build = source, build

    def read(self, functions, files):
        return Sources("3.6", dict.fromkeys(functions, self.source), {})

    def compile(self, work, every_config):
        return [summarise(card, case, [self.build]) for card, case in work]


def verdict(source, build=FITS, **options):
    head, base = (Side(Toolchain(s, build), {L4: RECORDS}, ["ops.py"]) for s in (source, TUNED))
    return find(head, base, "commit", **options).verdict


@pytest.mark.parametrize("field", ["tuning", "launching", "computed", "problem"])
def test_a_change_that_compiling_cannot_see_is_never_a_pass(field):
    assert verdict(TUNED) is Verdict.PASS
    assert verdict(TUNED._replace(**{field: "other"})) is Verdict.INCOMPLETE


def test_a_record_of_the_head_settles_the_head_but_cannot_excuse_it():
    source, fresh = TUNED._replace(launching="other"), {RECORDS[0].kernel}
    assert verdict(source, fresh=fresh) is Verdict.PASS
    assert verdict(source._replace(content="b"), LARGE, fresh=fresh) is Verdict.INCOMPLETE
    assert verdict(source, LARGE, fresh=fresh, of_base={"t"}) is Verdict.PASS


def test_hardware_is_named_as_elsewhere_or_by_its_architecture():
    assert cards_of(Matrix(), ["l4", "sm_89"], "--hardware") == [L4]
    matrix = Matrix(hardware={"A10": Hardware("A10", arch="sm_86"), "cpu": Hardware("cpu")})
    for name, words in (("cpu", "no GPU is called"), ("A10", "shared_memory_kib")):
        with pytest.raises(UsageError, match=words):
            cards_of(matrix, [name], "--hardware")
