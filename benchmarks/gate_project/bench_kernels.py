"""Ten kernels on square matrices. Without a GPU, Triton's interpreter runs them at a toy size."""

import pytest
import torch
import toy_kernels

CASES = [
    ("add", 256),
    ("softmax", 1024),
    ("matmul", 1024),
    ("torch_sum", 4096),
    ("swiglu", 8192),
    ("polynomial", 4096),
    ("rms_norm", 8192),
    ("transpose", 8192),
    ("torch_copy", 8192),
    ("matmul", 4096),
    ("torch_matmul", 4096),
    ("torch_matmul", 8192),
]


@pytest.mark.parametrize(("kernel", "size"), CASES)
def test_speed(gpu_benchmark, hardware, kernel, size):
    device = "cpu" if hardware == "cpu" else "cuda"
    if device == "cpu":
        size = 32 if kernel == "polynomial" else 128
    dtype = torch.float16 if "matmul" in kernel else torch.float32
    torch.manual_seed(0)
    x = torch.rand(size, size, dtype=dtype, device=device)
    out = torch.full_like(x, torch.nan)
    gpu_benchmark(lambda: getattr(toy_kernels, kernel)(x, out))
    assert out[0, 0].item() >= 0
