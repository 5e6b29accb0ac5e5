"""Inductor's own Triton templates for the rowwise product."""

import pytest
import torch

from suites.upstream.common import BF16, assert_close, exact, needs_gpu, rowwise

pytestmark = needs_gpu


def product(a, b, scale_a, scale_b, bias):
    return torch._scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=BF16, use_fast_accum=True)


def compile_and_run(operands, bias, settings):
    """The result, and the code that Inductor wrote for it."""
    from torch._inductor import config
    from torch._inductor.utils import run_and_get_code

    settings = {"max_autotune": True, "compile_threads": 1, "fx_graph_cache": False, **settings}
    # One tile of each template shows whether it works; all of them take minutes.
    settings["test_configs.max_mm_configs"] = 1
    known = config.get_config_copy()
    torch.compiler.reset()
    with config.patch({name: value for name, value in settings.items() if name in known}):
        out, code = run_and_get_code(torch.compile(product, fullgraph=True), *operands, bias)
    return out, "\n".join(code)


@pytest.mark.parametrize("persistent", [False, True])
def test_rowwise_with_a_bias(persistent):
    operands, bias = rowwise(1024, 1024, 512), 20 * torch.randn(1024, device="cuda", dtype=BF16)
    out, _ = compile_and_run(operands, bias, {"triton.enable_persistent_tma_matmul": persistent})
    assert_close(out, exact(*operands) + bias)


def test_persistent_tma_template():
    operands = rowwise(1024, 2048, 512)
    settings = {
        "triton.enable_persistent_tma_matmul": True,
        "max_autotune_gemm_backends": "TRITON",
        "test_configs.autotune_choice_name_regex": "tma",
    }
    out, code = compile_and_run(operands, None, settings)
    assert "tensor_descriptor" in code or "descriptor_load" in code, "the TMA template was not used"
    assert_close(out, exact(*operands))
