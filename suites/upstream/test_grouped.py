import pytest
import torch

from suites.upstream.common import BF16, assert_close, exact, fp8, needs_gpu, scales

pytestmark = [
    needs_gpu,
    pytest.mark.skipif(not hasattr(torch, "_scaled_grouped_mm"), reason="this torch lacks it"),
]


def product(a, b, scale_a, scale_b, offs):
    b = b.mT.contiguous().mT
    return torch._scaled_grouped_mm(a, b, scale_a, scale_b, offs=offs, out_dtype=BF16)


def check(function):
    ends = [32, 160, 256]
    a, b, scale_a, scale_b = fp8(256, 128), fp8(3, 128, 64), scales(256), scales(3, 64)
    out = function(a, b, scale_a, scale_b, torch.tensor(ends, dtype=torch.int32, device="cuda"))
    for group, rows in enumerate(map(slice, [0, *ends], ends)):
        assert_close(out[rows], exact(a[rows], b[group], scale_a[rows, None], scale_b[group]))


def test_eager():
    check(product)


def test_compiled_with_b_made_column_major_in_the_graph():
    check(torch.compile(product, fullgraph=True))
