from gpumatrix.workflows import history
from tests.history.nights import night, result


def test_a_night_on_which_the_command_crashed_hides_no_past(store):
    night(store, result("gemm::old", "failed"), result("gemm::sound"))
    crash = history.summarize(store, night(store, result("(command)", "crashed")))
    assert [turn.test for turn in crash.newly_failing] == ["(command)"]
    after = night(store, result("gemm::old", "failed"), result("gemm::sound"))
    summary = history.summarize(store, after)
    assert [turn.test for turn in summary.newly_fixed] == ["(command)"]
    assert not summary.newly_failing
