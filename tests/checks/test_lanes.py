"""What the driver makes of the workers' reports."""

from types import SimpleNamespace

from gpumatrix.engine import Job
from gpumatrix.engine.checks import CheckRecorder
from gpumatrix.model import Outcome, Target, Verdict
from gpumatrix.model import messages as m
from gpumatrix.model.checks import Check, Checked


def judged(*tests):
    """Each passing test is given as its reports, one from each rank."""
    told = []
    recorder = CheckRecorder(SimpleNamespace(job=Job(), store=None, tell=told.append))
    launch = SimpleNamespace(check=Check.POISON, target=Target("a", "poison", "L4"), command=None)
    recorder.begin(SimpleNamespace(worker=1, launch=launch))
    outcomes = []
    for reports in tests:
        for report in reports:
            recorder.take(launch, None, report)
        outcomes.append(recorder.amend(m.Finished(1, "test", Outcome.PASSED)).outcome)
    recorder.close()
    assert all(incident.effect is Verdict.INCOMPLETE for incident in told)
    return outcomes, [incident.message for incident in told]


def test_a_lane_in_which_nothing_was_checked_is_incomplete():
    outcomes, (message,) = judged([Checked(1)])
    assert outcomes == [Outcome.PASSED]
    assert message.startswith("poison checked nothing on L4")
    assert judged([Checked(1)], [Checked(1, "1 allocation")]) == ([Outcome.PASSED] * 2, [])


def test_a_test_without_a_report_has_not_run():
    assert judged([Checked(1, "1 allocation")], [])[0] == [Outcome.PASSED, Outcome.NOT_RUN]


def test_one_doubtful_rank_is_enough():
    outcomes, (message,) = judged([Checked(1, "1 allocation"), Checked(1, problem="it missed")])
    assert (outcomes, message.endswith("it missed")) == ([Outcome.NOT_RUN], True)
