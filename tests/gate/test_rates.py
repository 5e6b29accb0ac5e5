"""Real gates on races, old flakes, pollution and failures of the whole session."""

import pytest

from tests.gate.projects import GitProject, findings
from tests.gate.test_failures import rules

pytestmark = pytest.mark.cpu_only


# Each side counts its own calls over all processes, so that chance is the same in every try.
LIB = """
    SIDE, precise, strict = "%s", True, True

    def turn(name):
        with open(NOTES / f"{name}-{SIDE}", "ab") as file:
            file.write(b".")
            file.flush()
            return file.tell()
"""
SIDES = {"lib.py": LIB % "base"}, {"lib.py": LIB % "head"}
TESTS = """
    import lib, pytest

    HEAD = lib.SIDE == "head"

    @pytest.fixture
    def fresh():
        return []

    class TestRace:
        def test_race(self, fresh):
            assert not fresh and not vars(self)
            fresh.append(1)
            self.used = True
            if HEAD and lib.turn("race") % 3 == 1: raise OSError("race")

    def test_rare_flake_now_always():
        if HEAD or lib.turn("rare") % 9 in (1, 2): raise OSError("rare")

    def test_old_flake():
        if lib.turn("old") % 4 in (1, 2): raise OSError("old")
"""
POLLUTION = """
    import lib

    def test_polluter(): lib.precise, lib.strict = lib.SIDE == "base", False
    def test_new_victim(): assert lib.precise
    def test_old_victim(): assert lib.strict

    def test_race_that_needs_a_repeat():
        if lib.SIDE == "head" and lib.turn("late") % 2 == 0: raise OSError("late")

    def test_old_flake_that_looks_fixed():
        if (lib.turn("fixed") + 2 * (lib.SIDE == "head")) % 4 in (1, 2): raise OSError("unfixed")
"""
REPORTING = """
    def pytest_terminal_summary(terminalreporter, config):
        if not hasattr(config, "workerinput"):
            with open("passed.txt", "w") as report:
                print(*(one.nodeid for one in terminalreporter.getreports("passed")), file=report)
"""
NEW_TEST = "import lib\ndef test_new_flake(): assert lib.turn('new') % 2 == 0"
QUICK = rules(suites={"s": {"env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}}}, gate={"alpha": 0.2})
BARE = ("--workers-per-device=1", "--", "-p", "no:cacheprovider")


@pytest.fixture(scope="module")
def ran(shared_project):
    repo = GitProject(shared_project)
    base = SIDES[0] | QUICK | {"test_a.py": TESTS, "test_b.py": POLLUTION, "conftest.py": REPORTING}
    repo.branch(base, SIDES[1] | {"test_new.py": NEW_TEST})
    return repo.gate("--repeat=1", "--rerun-budget=600", *BARE)


@pytest.mark.parametrize(
    ("test", "kind"),
    [
        ("TestRace::test_race", "new_failure"),
        ("test_rare_flake_now_always", "new_failure"),
        ("test_race_that_needs_a_repeat", "new_failure"),
        ("test_new_flake", "new_failure"),
        ("test_new_victim", "new_failure"),
        ("test_old_victim", "flaky"),
        ("test_old_flake", "flaky"),
        ("test_old_flake_that_looks_fixed", None),
    ],
)
def test_finding(ran, test, kind):
    assert findings(ran).get(test) == kind, ran


def test_the_summary_gives_the_counts_and_the_polluter(ran):
    assert ran.code == 1
    assert "runs here, and in 0 of" in ran.out
    assert "it was run after test_b.py::test_polluter" in ran.out
    assert "near the change ran 1 more time" in ran.out


def test_the_reruns_leave_a_plugins_report_as_the_head_wrote_it(ran, shared_project):
    assert "test_b.py::test_polluter" in (shared_project.root / "passed.txt").read_text()


def test_an_open_answer_is_not_flaky_and_does_not_pass(repo):
    test = "import lib\ndef test_a(): assert lib.SIDE == 'base' or lib.turn('a') > 1"
    repo.branch(SIDES[0] | QUICK | {"test_a.py": test}, SIDES[1])
    ran = repo.gate("--rerun-budget=0", "--fix-search=0", *BARE)
    assert (ran.code, findings(ran)) == (3, {"test_a": "inconclusive"}), ran
    assert "Inconclusive failures, which may be new" in ran.out
