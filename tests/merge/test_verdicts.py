"""What a set of bundles amounts to, and what it does to history."""

import random

import pytest

from gpumatrix.engine import Request
from gpumatrix.engine.resume import find_run
from gpumatrix.errors import UsageError
from gpumatrix.model import Device, Finding, FindingKind, Incident, IncidentKind, RunKind, Verdict
from gpumatrix.model.files import Artifact, SuiteArtifact
from gpumatrix.store import artifacts
from gpumatrix.summary.reproduce import reproduce
from gpumatrix.workflows.merge.expected import Choice
from gpumatrix.workflows.merge.manifest import Asked
from tests.merge.jobs import TESTS, target
from tests.store.samples import add_run, result

PASS, FAIL, INCOMPLETE = Verdict
GATE = {"kind": RunKind.GATE, "base_commit": "b" * 40}


def test_jobs_that_cover_the_profile_are_one_run_of_its_history(checkout, any_store):
    checkout.store = any_store
    bundles = [checkout.job("L4"), checkout.job("H100", "1/2"), checkout.job("H100", "2/2")]
    run = checkout.merge(*bundles)
    assert (run.verdict, checkout.history(), checkout.said(run)) == (PASS, [run.id], "")
    assert any_store.plan(run.id) == {target("L4"): 4, target("H100"): 4}
    assert len(list(any_store.results(run.id))) == 8
    copy = bundles[0].with_name("copy.zip")
    copy.write_bytes(bundles[0].read_bytes())
    assert checkout.merge(copy, *bundles[::-1], bundles[1]) == run
    assert len(any_store.runs()) == 1


@pytest.mark.parametrize("outside", [False, True])
def test_a_missing_job_or_shard_is_named(checkout, outside):
    run = checkout.merge(checkout.job("H100", "2/3"), outside=outside)
    gaps = {i.hardware: i.message for i in checkout.store.incidents(run.id) if i.effect is not PASS}
    assert run.exit_code == 3
    assert gaps == {
        "L4": "suite unit: there is no bundle of a job that ran it here",
        "H100": "suite unit: there is no bundle of shard 1/3, 3/3",
    }


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"tests": TESTS[1:3]}, "they saw different durations"),
        ({"tests": TESTS[1:]}, "they saw different durations"),
        ({"collected": [*TESTS, "t.py::more"]}, "collected different tests (4, 5 of them)"),
        ({"finished": False, "run": {"interrupted": True}}, "shard 2/2 was interrupted"),
    ],
)
def test_shards_that_do_not_add_up_are_incomplete(checkout, second, words):
    shards = checkout.job("H100", "1/2"), checkout.job("H100", "2/2", **second)
    run = checkout.merge(checkout.job("L4"), *shards)
    assert run.exit_code == 3 and words in checkout.said(run)


def test_a_shard_that_skips_everything_is_judged_with_the_others(checkout):
    idle = Incident(IncidentKind.NOTHING_EXECUTED, "idle", INCOMPLETE, "H100")
    skipped = dict.fromkeys("abcd", "skipped")
    first, l4 = checkout.job("H100", "1/2", outcomes=skipped, incidents=[idle]), checkout.job("L4")
    assert checkout.merge(l4, first, checkout.job("H100", "2/2")).verdict is PASS
    run = checkout.merge(l4, first, checkout.job("H100", "2/2", outcomes=skipped))
    assert run.verdict is INCOMPLETE and "nothing was executed on H100" in checkout.said(run)


def test_a_rerun_finishes_a_job_but_takes_back_no_failure(checkout):
    lost = Incident(IncidentKind.MISSING_HARDWARE, "no card", INCOMPLETE, "H100")
    cut = checkout.job("H100", outcomes={"a": "not_run"}, finished=False, incidents=[lost])
    l4, red = checkout.job("L4"), checkout.job("H100", outcomes={"b": "failed"})
    green = checkout.job("H100")
    assert checkout.merge(l4, cut).verdict is INCOMPLETE
    assert checkout.merge(l4, cut, green).verdict is PASS
    run = checkout.merge(l4, red, green)
    assert run.verdict is FAIL and "unless that bundle is left out: t.py::test_b" in checkout.said(
        run
    )
    again = checkout.merge(l4, green, checkout.job("L4"))
    assert again.verdict is PASS
    assert "failures that this run lacks: t.py::test_b" in checkout.said(again)


@pytest.mark.parametrize("seed", range(12))
def test_any_jobs_pass_only_if_every_test_passed_and_none_failed(checkout, seed):
    chance, bundles, passed, failed = random.Random(seed), [checkout.job("L4")], set(), False
    for _ in range(chance.randint(1, 7)):
        shard = chance.choice(["1/1", "1/2", "2/2", "1/2", "2/2"])
        tests = TESTS[int(shard[0]) - 1 :: int(shard[2])]
        if shard != "1/1" and chance.random() < 0.3:
            tests = chance.sample(TESTS, 2)
        outcomes = {t[-1]: chance.choice(["passed"] * 15 + ["failed", "not_run"]) for t in tests}
        finished = "not_run" not in outcomes.values()
        bundles.append(checkout.job("H100", shard, tests, outcomes, finished=finished))
        passed |= {name for name, outcome in outcomes.items() if outcome == "passed"}
        failed |= "failed" in outcomes.values()
    verdict = checkout.merge(*bundles).verdict
    assert (verdict is FAIL) == failed
    assert verdict is not PASS or passed == set("abcd")


def test_a_job_is_in_history_once(checkout):
    own = add_run(checkout.store, [result()], commit=checkout.commit, profile="nightly")
    l4, h100 = checkout.job("L4"), checkout.job("H100", run={"uuid": own.uuid})
    short = checkout.merge(l4)
    assert checkout.history() == [short.id, own.id]
    whole = checkout.merge(l4, h100)
    fewer = checkout.merge(h100)
    assert checkout.history() == [whole.id]
    assert f"run {whole.id} has its jobs and more" in checkout.said(fewer)


def test_a_gate_blocks_by_its_findings(checkout):
    def job(hardware, kind, verdict):
        found = [Finding(kind, TESTS[0], hardware, "unit")]
        run = GATE | {"verdict": verdict}
        return checkout.job(hardware, outcomes={"a": "failed"}, run=run, findings=found)

    old, new = (
        job("L4", FindingKind.BROKEN_ON_BASE, PASS),
        job("H100", FindingKind.NEW_FAILURE, FAIL),
    )
    clean = checkout.job("H100", run=GATE)
    assert checkout.merge(old, clean).verdict is PASS
    assert checkout.merge(old, new, clean).verdict is FAIL
    assert checkout.merge(old, job("H100", FindingKind.SLOWER, PASS)).verdict is FAIL
    assert checkout.merge(old).verdict is INCOMPLETE
    assert checkout.history() == []


@pytest.mark.parametrize(("share", "told"), [(0.5, False), (1.0, True)])
def test_a_gate_says_when_its_jobs_took_more_than_its_alpha(checkout, share, told):
    run = checkout.merge(*checkout.jobs(run=GATE, job={"alpha_share": share}))
    assert ("2 times the gate's alpha" in checkout.said(run)) == told


@pytest.mark.parametrize(
    "claim",
    [
        {"job": {"expected": []}},
        {"job": {"expected": [], "unaffected": ["unit"]}, "run": GATE},
        {"job": {"expected": [], "asked": Asked(paths=["."])}},
    ],
)
def test_a_bundle_cannot_shrink_what_the_checkout_expects(checkout, claim):
    assert checkout.merge(checkout.job("L4", **claim)).verdict is INCOMPLETE


def test_the_merge_says_what_it_expects(checkout):
    run = checkout.merge(checkout.job("L4"), choice=Choice(hardware=["l4"]))
    assert (run.verdict, run.partial) == (PASS, True)
    anywhere = checkout.job("L4", run={"profile": "anywhere"}, job={"expected": [target("L4")]})
    assert checkout.merge(anywhere).verdict is PASS
    for outside in (False, True):
        both = Choice(hardware=["L4", "H100"])
        assert checkout.merge(anywhere, choice=both, outside=outside).verdict is INCOMPLETE
    with pytest.raises(UsageError, match="the jobs' profile was anywhere"):
        checkout.merge(anywhere, profile="nightly")
    with pytest.raises(UsageError, match="unknown suite 'unti'"):
        checkout.merge(anywhere, choice=Choice(suites=["unti"]))
    narrowed = checkout.jobs(job={"narrowed": True})
    assert checkout.merge(*narrowed).partial
    assert checkout.merge(*narrowed, profile="nightly").verdict is INCOMPLETE


def test_cards_with_one_id_stay_apart_and_each_job_gives_its_own_command(checkout):
    def job(name):
        results = [result(test, hardware=name, device="runner:0") for test in TESTS]
        asked = Asked(reproduce={"unit": ["--simulate", f"{name}=1"]})
        devices = [Device("runner:0", name, "runner")]
        return checkout.job(name, results=results, devices=devices, job={"asked": asked})

    run = checkout.merge(job("L4"), job("H100"))
    cards = {device.id: device.hardware for device in checkout.store.devices(run.id)}
    for one in checkout.store.results(run.id):
        assert cards[one.deciding.device] == one.hardware
        assert f"--simulate {one.hardware}=1" in reproduce(run, one)


def test_shards_on_one_host_keep_their_suites_files_apart(checkout):
    def job(number):
        left = [Artifact(name, number, None, "too large") for name in ("a.pt", "b.pt")]
        files = [SuiteArtifact(target("L4"), "runner", one) for one in left]
        return checkout.job("L4", f"{number}/2", artifacts=files)

    kept = artifacts.of_suites(checkout.store, checkout.merge(job(1), job(2)).id)
    assert [(one.node, one.artifact.size) for one in kept] == [("runner", 1), ("runner#2", 2)] * 2


def test_a_reused_result_names_its_run_in_the_merging_store(checkout):
    source = add_run(checkout.store, [result()])
    results = [result(test, reused=7 + n % 2, attempts=()) for n, test in enumerate(TESTS)]
    sources = {7: source.uuid, 8: "elsewhere"}
    run = checkout.merge(checkout.job("H100", results=results, job={"sources": sources}))
    assert [r.reused for r in checkout.store.results(run.id)] == [source.id, None] * 2
    assert "reused from a run which this store lacks" in checkout.said(run)


def test_a_merged_run_is_not_resumed(checkout):
    checkout.merge(checkout.job("L4"))
    with pytest.raises(UsageError, match="was merged from separate jobs"):
        find_run(Request(root=checkout.root, store=str(checkout.folder / "store")))


def test_unnamed_hardware_is_expected_as_in_the_previous_merge(checkout):
    def night(*names, **options):
        run = {"profile": "anywhere"}
        jobs = [checkout.job(name, run=run, job={"expected": [target(name)]}) for name in names]
        merged = checkout.merge(*jobs, **options)
        assert checkout.merge(*jobs, **options) == merged
        return merged.verdict, checkout.said(merged)

    verdict, said = night("L4", "H100")
    assert verdict is PASS and "would go unnoticed" in said
    assert night("L4", "H100") == (PASS, "")
    for _ in range(2):
        verdict, said = night("L4")
        assert verdict is INCOMPLETE and "there is no bundle" in said
    assert night("L4", choice=Choice(hardware=["L4"])) == night("L4") == (PASS, "")
