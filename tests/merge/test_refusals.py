"""Bundles that do not belong together, are damaged, or claim too much."""

import hashlib
import json
import random
import zipfile

import pytest

from gpumatrix.cli.run_options import clear_bundle
from gpumatrix.engine import Request
from gpumatrix.engine.git import git
from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.model import Device, Finding, FindingKind, Fingerprint, RunKind, Verdict
from gpumatrix.report.gate_github import announce
from gpumatrix.store.fingerprints import fingerprints_of
from gpumatrix.workflows.merge import archive
from gpumatrix.workflows.merge.manifest import Asked
from gpumatrix.workflows.merge.sections import TargetFingerprint
from tests.merge.jobs import TESTS, target
from tests.store.samples import NASTY, result


def refused(checkout, *bundles):
    with pytest.raises(UsageError) as caught:
        checkout.merge(*bundles)
    assert checkout.store.runs() == [] and not checkout.store.durations("unit", "L4")
    return str(caught.value)


def rewrite(path, members, sign=True, compression=zipfile.ZIP_DEFLATED):
    """Change members as someone would who knows the format. None removes one."""
    with zipfile.ZipFile(path) as old:
        contents = {name: old.read(name) for name in old.namelist()} | members
    if sign and "results.jsonl" in members:
        manifest = json.loads(contents["manifest.json"])
        manifest["members"]["results"] = hashlib.sha256(members["results.jsonl"]).hexdigest()
        contents["manifest.json"] = json.dumps(manifest).encode()
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, data in contents.items():
            if data is not None:
                new.writestr(name, data)
    return path


def line(**changes):
    record = {"test": "t.py::a", "suite": "unit", "hardware": "H100", "outcome": "passed"}
    return json.dumps(record | changes).encode()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"run": {"commit": "a" * 40}}, "different trees, by their commits"),
        ({"job": {"asked": Asked(changes="edited")}}, "different trees, by their uncommitted"),
        ({"job": {"tree": {"conftest.py": "new"}}}, "different trees: conftest.py"),
        ({"run": {"profile": "anywhere"}}, "different profiles: nightly and anywhere"),
        ({"run": {"base_commit": "b" * 40}}, "different bases"),
        ({"run": {"kind": RunKind.GATE}}, "different commands: run and gate"),
        ({"run": {"simulated": True}}, "real and simulated"),
        ({"job": {"asked": Asked(pytest_args=["-k", "a"])}}, "different pytest arguments"),
        ({"run": {"kind": RunKind.PROBE}}, "neither a run nor a gate"),
        ({"run": {"commit": "--output=x"}}, "a commit is no commit"),
        ({"run": {"started": float("nan")}}, "out of range"),
        ({"job": {"asked": Asked(switches={"LD_PRELOAD": "x"})}}, "unknown variable"),
        ({"job": {"rules": [{"id": "r", "expires": 5}]}}, "rules.0.expires"),
        ({"novelties": [1]}, "holds novelties, unknown here"),
        ({"devices": [Device("a", "H100", "a", index=1 << 70)]}, "devices cannot be stored"),
        ({"results": []}, "lacks results of suite unit on H100"),
    ],
)
def test_a_bundle_that_does_not_fit_is_refused(checkout, change, words):
    good, odd = checkout.job("L4"), checkout.job("H100", **change)
    message = refused(checkout, good, odd)
    assert words in message and str(odd) in message


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"results.jsonl": line(outcome="fine")}, "results.jsonl, line 1: outcome"),
        ({"results.jsonl": line(params={"a": ["b"]})}, "params.a"),
        ({"results.jsonl": line(duration=1e300)}, "out of range"),
        ({"results.jsonl": line(hardware="L4")}, "which it did not plan"),
        ({"results.jsonl": b"[" * 200_000}, "is damaged"),
        ({"results.jsonl": b"\xff\xfe{"}, "is damaged"),
        ({"../outside.py": b""}, "not those of its manifest (../outside.py)"),
        ({"manifest.json": None}, "is no bundle"),
        ({"manifest.json": b"[]"}, "is damaged"),
        ({"manifest.json": b'{"format": 2}'}, "has format 2, not 1"),
    ],
    ids=range(10),
)
def test_damage_is_named_and_nothing_is_stored(checkout, members, words):
    good, bad = checkout.jobs()
    assert words in refused(checkout, good, rewrite(bad, members))


def test_a_refusal_leaves_either_database_as_it_was(checkout, any_store):
    checkout.store = any_store
    good, bad = checkout.jobs()
    assert "checksum" in refused(checkout, good, rewrite(bad, {"results.jsonl": b""}, sign=False))


def test_what_is_no_bundle_is_refused(checkout):
    assert "No such file" in refused(checkout, checkout.folder / "*.zip")
    assert "is not a file" in refused(checkout, checkout.folder)
    assert "not a zip file" in refused(checkout, checkout.root / "hardware_matrix.yaml")
    assert "deflate" in refused(checkout, rewrite(checkout.job("L4"), {}, True, zipfile.ZIP_BZIP2))


@pytest.mark.slow
def test_no_damaged_byte_changes_a_result_unnoticed(checkout):
    chance, path = random.Random(0), checkout.job("L4", outcomes={"a": "failed"})
    sound, run = path.read_bytes(), checkout.merge(path)
    for _ in range(300):
        data, place = bytearray(sound), chance.randrange(len(sound))
        data[place] ^= 1 << chance.randrange(8)
        path.write_bytes(data if chance.random() < 0.9 else sound[:place])
        try:
            bundle = archive.Bundle(path)
            read = [one for batch in bundle.batches("results", type(result()), 9) for one in batch]
        except archive.BundleError:
            continue
        assert read == list(checkout.store.results(run.id))


def test_size_limits_hold_for_reading_and_for_writing(checkout, monkeypatch):
    monkeypatch.setattr(archive, "LARGEST_BUNDLE", 1 << 20)
    monkeypatch.setattr(archive, "LARGEST_RECORD", 1 << 17)
    for size in (2 << 20, 1 << 18):
        bomb = rewrite(checkout.job("H100"), {"results.jsonl": b" " * size})
        assert bomb.stat().st_size < 5000 and "is too large" in refused(checkout, bomb)
    crowded = rewrite(checkout.job("H100"), {str(n): b"" for n in range(3000)})
    assert "list of members is too large" in refused(checkout, crowded)
    with pytest.raises(archive.BundleError, match="over 3 results"):
        list(archive.Bundle(checkout.job("L4")).batches("results", type(result()), 3))
    before = set(checkout.folder.iterdir())
    with pytest.raises(GpumatrixError, match=r"results\.jsonl is too large"):
        checkout.job("L4", results=[result(log="x" * (1 << 18))])
    assert set(checkout.folder.iterdir()) == before


def test_any_text_arrives_as_the_store_would_keep_it(checkout):
    results = [result(test + NASTY, "failed", params={NASTY: NASTY}) for test in TESTS]
    run = checkout.merge(checkout.job("H100", results=results))
    found = [(one.test, one.params) for one in checkout.store.results(run.id)]
    assert found == [(one.test, one.params) for one in results]


@pytest.mark.parametrize("place", ["pull request", "workflow_run", "other commit", "no checkout"])
def test_a_bundle_enters_the_main_history_only_if_something_vouches(checkout, monkeypatch, place):
    claims = {"main_branch": "theirs", "commit": "a" * 40 if "commit" in place else checkout.commit}
    proof = [TargetFingerprint(target("L4"), Fingerprint(tree={"a": "b"}))]
    bundles = checkout.jobs(run=claims, fingerprints=proof)
    if place == "pull request":
        git(checkout.root, "checkout", "-q", "--detach")
        monkeypatch.setenv("GITHUB_HEAD_REF", "main")
        monkeypatch.setenv("GITHUB_BASE_REF", "main")
    monkeypatch.setenv("GITHUB_EVENT_NAME", place)
    run = checkout.merge(*bundles, outside=place == "no checkout")
    assert (run.verdict, run.main_branch, checkout.history()) == (Verdict.PASS, None, [])
    assert "stays out of history" in checkout.said(run)
    topic = checkout.merge(*bundles, branch="topic")
    assert not (
        fingerprints_of(checkout.store, run.id) or fingerprints_of(checkout.store, topic.id)
    )
    asked = checkout.merge(*bundles, branch="main")
    assert asked.counts_as_history and fingerprints_of(checkout.store, asked.id)


def test_annotations_read_no_file_outside_the_checkout(checkout, monkeypatch, capsys):
    for folder in (checkout.folder, checkout.root):
        (folder / "t.py").write_text("\ndef test_a(): pass")
    tests = ("t.py::test_a", "../t.py::test_a")
    found = [
        Finding(FindingKind.NEW_FAILURE, test, "L4", "unit", test, cause=test) for test in tests
    ]
    run = checkout.merge(checkout.job("L4", run={"kind": RunKind.GATE}, findings=found))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    announce(checkout.store, run.id, checkout.root, checkout.root)
    shown = capsys.readouterr().out
    assert "file=t.py,line=2," in shown and "file=../t.py,title=" in shown


def test_a_job_that_dies_leaves_no_earlier_bundle(tmp_path):
    path = tmp_path / "job.zip"
    path.write_text("last night's")
    with pytest.raises(UsageError, match="both name"):
        clear_bundle(Request(bundle=path, outputs=[path, path]))
    with pytest.raises(UsageError, match="is a folder"):
        clear_bundle(Request(bundle=tmp_path))
    clear_bundle(Request(bundle=path, outputs=[path]))
    assert not path.exists()
