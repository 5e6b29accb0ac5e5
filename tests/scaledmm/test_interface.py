import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import scaledmm
from scaledmm import quantizer_plan
from scaledmm.targets import KNOWN
from suites.problems import meta, spec

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["scaled_mm", "scaled_grouped_mm"])
def test_signature_is_pytorchs(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in found]

    assert parameters(scaledmm) == parameters(F)


def test_the_compiler_still_works_after_the_interpreter(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert scaledmm.quantize(torch.ones(2, 32), "rowwise").data.float().eq(448).all()
    target = KNOWN["sm_89"]
    (launch,) = quantizer_plan.plan(
        spec(meta(2, 32)), "rowwise", torch.float8_e4m3fn, False, target
    )
    assert "quantize_rows" in launch.compile(target).asm["ptx"]


def test_the_manuals_examples_run_without_gpumatrix_and_under_triton_interpret():
    examples = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/scaledmm.md").read_text(), re.DOTALL
    )
    assert len(examples) >= 3
    script = "\n".join([*examples, "import sys; assert 'gpumatrix' not in sys.modules"])
    environment = os.environ | {"TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
