"""These tests are about PyTorch, old releases included, so they do not import scaledmm."""

import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
BF16 = torch.bfloat16


def fp8(*shape):
    on_mi300 = "gfx942" in getattr(torch.cuda.get_device_properties(0), "gcnArchName", "")
    dtype = torch.float8_e4m3fnuz if on_mi300 else torch.float8_e4m3fn
    return torch.randn(shape, device="cuda").to(dtype)


def scales(*shape):
    return 0.5 + torch.rand(shape, device="cuda")


def rowwise(m, n, k):
    """The first four arguments of ``torch._scaled_mm``."""
    return fp8(m, k), fp8(n, k).t(), scales(m, 1), scales(1, n)


def exact(a, b, scale_a, scale_b):
    return (a.double() * scale_a.double()) @ (b.double() * scale_b.double())


def assert_close(out, expected):
    """Rounding to bfloat16 alone gives 0.0017."""
    assert out.shape == expected.shape
    error = ((out.double() - expected).norm() / expected.norm()).item()
    assert error < 0.005, f"wrong result: relative error {error:.2g}"
