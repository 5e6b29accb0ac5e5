import random
from collections import Counter

from gpumatrix.analysis.verdict import decide
from gpumatrix.model import Incident, IncidentKind, Outcome, Target, Verdict

GOOD = [Outcome.PASSED, Outcome.SKIPPED, Outcome.XFAILED, Outcome.FLAKY]


def test_a_run_passes_only_if_all_that_was_planned_went_well():
    rng, seen = random.Random(0), Counter()
    for _ in range(3000):
        # For each target None, if it was not collected, or each test's outcome, if it has one.
        fates = [*GOOD * 8, None, Outcome.NOT_RUN, Outcome.FAILED]
        run = {
            Target(f"s{n}", "default", "L4"): None
            if rng.random() < 0.1
            else rng.choices(fates, k=rng.randrange(5))
            for n in range(rng.randint(1, 4))
        }
        plan = {target: None if tests is None else len(tests) for target, tests in run.items()}
        counts = {target: Counter(filter(None, tests)) for target, tests in run.items() if tests}
        every = [o for tests in run.values() for o in ([None] if tests is None else tests)]
        effect, stopped = rng.choices(list(Verdict), [18, 1, 1])[0], rng.random() < 0.05
        incidents = [Incident(IncidentKind.NOTE, "", effect)]
        verdict = decide(plan, counts, every.count(Outcome.FAILED), incidents, stopped)
        well = set(every) <= set(GOOD) and effect is Verdict.PASS and not stopped
        assert (verdict is Verdict.PASS) == well
        assert (verdict is Verdict.FAIL) == (Outcome.FAILED in every or effect is Verdict.FAIL)
        seen[verdict] += 1
    assert min(seen[verdict] for verdict in Verdict) > 300
