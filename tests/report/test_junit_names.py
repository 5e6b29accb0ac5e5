"""What a CI system makes of the JUnit file: which cases are one, and which are red."""

from xml.etree import ElementTree

from gpumatrix.model import Finding, FindingKind, RunKind, Verdict
from gpumatrix.report import junit
from gpumatrix.store import Store
from tests.store.samples import add_run, result


def rendered(tmp_path, results, findings=(), **more):
    with Store.open(str(tmp_path)) as store:
        run = add_run(store, results, **more)
        store.add_findings(run.id, findings)
        return ElementTree.fromstring("".join(junit.render(store, run.id)))


def test_a_test_in_two_suites_has_two_names(tmp_path):
    results = [result(suite="eager"), result(suite="compiled"), result("u.py::test_b")]
    names = {case.get("classname") for case in rendered(tmp_path, results).iter("testcase")}
    assert names == {"H100.eager.t", "H100.compiled.t", "H100.u"}


def test_a_gate_is_red_for_what_it_blocks_alone(tmp_path):
    old, race = result("t.py::old", "failed"), result("t.py::race", "flaky")
    findings = [
        Finding.about(old.key, FindingKind.BROKEN_ON_BASE, "fails on the base too"),
        Finding.about(race.key, FindingKind.NEW_FAILURE, "fails 4 of 9 times"),
    ]
    root = rendered(tmp_path, [old, race], findings, kind=RunKind.GATE, verdict=Verdict.FAIL)
    elements = {case.get("name"): case[-1].tag for case in root.iter("testcase")}
    assert elements == {"old": "skipped", "race": "failure"}
    assert (root[0].get("failures"), root[0].get("skipped"), root.get("tests")) == ("1", "1", "2")
