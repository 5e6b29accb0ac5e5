"""Simple kernels, short and long, bound by memory and by arithmetic, for the gate to time."""

import torch
import triton
import triton.language as tl

POLYNOMIAL_DEGREE = 400
BLOCK = 1024


@triton.jit
def _add(x, y, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) + tl.load(y + at))


@triton.jit
def _swiglu(x, y, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(x + at)
    tl.store(out + at, gate / (1 + tl.exp(-gate)) * tl.load(y + at))


@triton.jit(do_not_specialize=["degree"])
def _polynomial(x, out, degree, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at)
    total = value
    for _ in range(degree):
        total = total * value + 0.5
    tl.store(out + at, total)


@triton.jit
def _softmax(x, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, powers / tl.sum(powers, 0))


@triton.jit
def _rms_norm(x, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at)
    tl.store(out + at, row / tl.sqrt(tl.sum(row * row, 0) / WIDTH + 1e-6))


@triton.jit
def _transpose(x, out, SIZE: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    tl.store(out + columns * SIZE + rows, tl.load(x + rows * SIZE + columns))


@triton.jit
def _matmul(a, b, out, SIZE: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, SIZE, 64):
        inner = start + tl.arange(0, 64)
        left = tl.load(a + rows * SIZE + inner[None, :])
        total = tl.dot(left, tl.load(b + inner[:, None] * SIZE + columns), total)
    tl.store(out + rows * SIZE + columns, total.to(tl.float16))


def add(x, out):
    _add[(x.numel() // BLOCK,)](x, x, out, BLOCK)


def swiglu(x, out):
    _swiglu[(x.numel() // BLOCK,)](x, x, out, BLOCK)


def polynomial(x, out):
    _polynomial[(x.numel() // BLOCK,)](x, out, POLYNOMIAL_DEGREE, BLOCK)


def softmax(x, out):
    _softmax[(len(x),)](x, out, len(x))


def rms_norm(x, out):
    _rms_norm[(len(x),)](x, out, len(x))


def transpose(x, out):
    _transpose[(len(x) // 64, len(x) // 64)](x, out, len(x), 64)


def matmul(x, out):
    _matmul[(len(x) // 128, len(x) // 128)](x, x, out, len(x), 128, num_warps=8)


def torch_matmul(x, out):
    torch.mm(x, x, out=out)


def torch_sum(x, out):
    torch.sum(x, 1, out=out[0])


def torch_copy(x, out):
    out.copy_(x)
