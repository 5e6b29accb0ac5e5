"""The kernel library of the scene: its first commit, and what each later one changes."""

from tests.gate.projects import CLOCK, USE_THE_CLOCK

SHAPES = (64, 512, 4096)  # as text they would sort in another order

MATRIX = """
    version: 1
    variants:
      stable: {}
      next: {env: {BACKEND: next}}
    suites:
      unit: {paths: [tests]}
      quick: {paths: [tests/test_mm.py]}
      hangs: {paths: [hangs], timeout: 0.3, hardware: [L4]}
      speed: {paths: [speed], kind: benchmark}
    profiles:
      nightly: {hardware: [L4, B200], suites: [unit, speed], record_inputs: true}
      gate: {hardware: [L4], variants: [stable], suites: [unit, speed], reuse: true}
      smoke: {hardware: [L4], variants: [stable], suites: [hangs, quick]}
    rules:
      - id: blackwell-pads
        tests: "tests/test_mm.py::test_padding"
        when: {hardware: B200}
        expect: fail
        reason: The scales are not padded yet.
"""
ACCEPTED = """
    accepted_slowdowns:
      - tests: "*::test_mm[4096]"
        when: {hardware: B200, variant: next}
        up_to: 25%
        reason: Larger tiles round <better>.
"""
TESTS = """
    import os, pytest, kernels

    @pytest.mark.parametrize("k", (2, 10, 100))
    def test_alignment(k):
        assert os.environ["GPUMATRIX_HARDWARE"] != "B200", "misaligned address"

    def test_padding():
        assert kernels.pads() or os.environ["GPUMATRIX_HARDWARE"] != "B200"

    def test_fp8():
        kernels.fp8()

    def test_rounding():
        assert kernels.rounded(1.5) == 2, "rounds down"

    def test_scale():
        assert kernels.scale(2) == 4
"""
FAULTS = """
    import os, sys, kernels

    def test_crash():
        if kernels.crashes():
            print("last words of the crash", file=sys.stderr, flush=True)
            os.abort()
"""
HANGS = """
    import sys, time

    def test_hang():
        print("last words of the hang", file=sys.stderr, flush=True)
        time.sleep(600)
"""
SPEED = f"""
    import os, pytest, clock, costs

    @pytest.mark.parametrize("m", {SHAPES})
    def test_mm(gpu_benchmark, m):
        pace = 0.25 if os.environ["GPUMATRIX_HARDWARE"] == "B200" else 1
        ours = costs.of(m) * (0.9 if os.environ.get("BACKEND") else 1)
        work = dict(flops=2 * m * 4096**2, bytes=4096**2 + 3 * m * 4096, dtype="fp8")
        for name, cost in (("ours", ours), ("torch", 1.25)):
            gpu_benchmark(lambda: clock.work(pace * cost * (0.1 + m / 4096)), name=name, **work)
"""
# While the note "hold" exists, whoever calls this waits, so that a run can be seen running.
HOLD = """
    import time

    def here():
        while (NOTES / "hold").exists():
            (NOTES / "held").touch()
            time.sleep(0.05)
"""


def kernels(pads=False, scale="2 * x", fp8="pass", rounded="round(x)", crashes=False):
    source = f"""
        import os, pytest, hold

        def pads():
            return {pads}

        def scale(x):
            {"hold.here()" if scale == "2 * x" else "pass"}
            return {scale}

        def fp8():
            {fp8}

        def rounded(x):
            return {rounded}

        def crashes():
            return {crashes}
    """
    return {"kernels.py": source}


def costs(slowed):
    return {"costs.py": f"def of(m):\n    return {slowed}.get(m, 1)\n"}


FIRST = {
    "hardware_matrix.yaml": MATRIX,
    "CODEOWNERS": "tests/test_mm.py @kernels\ntests/test_faults.py @runtime\nspeed/ @speed\n",
    "clock.py": CLOCK,
    "conftest.py": USE_THE_CLOCK,
    "hold.py": HOLD,
    "tests/test_mm.py": TESTS,
    "tests/test_faults.py": FAULTS,
    "hangs/test_hangs.py": HANGS,
    "speed/test_speed.py": SPEED,
    **kernels(),
    **costs({}),
}
_BROKEN = {
    "pads": True,
    "rounded": 'int(x) if os.environ.get("BACKEND") else round(x)',
    "crashes": 'os.environ["GPUMATRIX_HARDWARE"] == "L4" and not os.environ.get("BACKEND")',
}
#: The commits between the two nightlies, by their messages.
BY_DAY = {
    "Pad the scales": kernels(pads=True),
    "Round faster": kernels(**_BROKEN),
    "Use larger tiles": costs({4096: 1.2}) | {"hardware_matrix.yaml": MATRIX + ACCEPTED},
}
#: What the gate is asked about.
CHANGE = {
    **kernels(**_BROKEN, scale="3 * x", fp8='pytest.skip("no fp8 here")'),
    **costs({4096: 1.2, 512: 1.5}),
}
