"""Three real faults among 200 sound tests: who gets the blame, and what does recovery cost?

    python benchmarks/device_faults.py

On a GPU the faults are a device-side assert, an illegal address and a segfault. Without one,
all three are segfaults, which still measures recovery. Plain pytest runs the same file beside it.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from harness import GPUMATRIX, last_report, timed

_HEAD = """
import ctypes
import pytest, torch, triton, triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

@triton.jit
def write_far(pointer):
    tl.store(pointer + (1 << 42), 1.0)

def sound(n):
    x = torch.full((256, 256), float(n), device=DEVICE)
    assert (x + x).sum().item() == 2 * n * 256 * 256

def fault(launch):
    # Nothing waits for the kernel, so the test itself passes.
    launch(torch.zeros(4, device=DEVICE)) if DEVICE == "cuda" else ctypes.string_at(0)
"""
_SOUND = """
@pytest.mark.parametrize("n", range(50))
def test_sound_{}(n):
    sound(n)
"""
_FAULTS = {
    "test_device_side_assert": "fault(lambda x: x[torch.tensor([99], device=DEVICE)])",
    "test_illegal_address": "fault(lambda x: write_far[(1,)](x))",
    "test_segfault": "ctypes.string_at(0)",
}


def main() -> None:
    faults = [f"\ndef {name}():\n    {body}\n" for name, body in _FAULTS.items()]
    parts = [_SOUND.format(n) + fault for n, fault in enumerate([*faults, ""])]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "test_faults.py").write_text(_HEAD + "".join(parts))
        pytest = [sys.executable, "-m", "pytest", "-q", "--tb=no"]
        ran = timed([*GPUMATRIX, "run", "--workers-per-device", 1], root)
        cold = timed([*pytest, "test_faults.py::test_sound_0[0]"], root).seconds
        plain = timed([*pytest, "-k", "not segfault"], root)
        report = last_report(root / ".gpumatrix")
    results = sorted(report["results"], key=lambda result: result["attempts"][0]["started"])
    bad = {r["test"].partition("::")[2]: r for r in results if r["outcome"] != "passed"}
    print(f"{report['devices'][0]['name']}: {len(results)} tests, exit {ran.code}")
    for name, result in bad.items():
        # From the end of the bad test to the end of the next, which has made a new device context.
        own, after = result["attempts"][0], results[results.index(result) + 1]["attempts"][0]
        gap = after["started"] + after["duration"] - own["started"] - own["duration"]
        message = result["message"].partition("\n")[0]
        print(f"  {name}: {result['outcome']} ({message}); recovery {gap:.2f} s")
    print(f"incidents: {[incident['message'] for incident in report['incidents']]}")
    print(f"a cold pytest process for one sound test: {cold:.2f} s")
    print(f"plain pytest, without the segfault: {plain.output.strip().splitlines()[-1][:100]}")
    sys.exit(set(bad) != set(_FAULTS) or len(results) != 203)


if __name__ == "__main__":
    main()
