"""What an eager call costs the host, on a stand-in for the CUDA driver. Needs no GPU.

python -m benchmarks.scaledmm_host

The stand-in returns at once, and the result is allocated on the CPU, so a real call costs more.
"""

import tempfile
import time
import timeit

import torch
import triton

import scaledmm
from suites.reference import arguments, random_groups, random_operand
from tests.scaledmm.stand_in import StandIn, moved, on_gpu

CALLS, ROUNDS = 500, 40


def allocate_on_the_host():
    """Each call pays for an allocation, and gets a tensor that was labelled ahead of time."""
    empty, made, host = torch.empty, {}, torch.device("cpu")

    def allocate(size, dtype, device):
        tensor = empty(size=size, dtype=dtype, device=host)
        if (found := made.get((size, dtype))) is None:
            found = made[size, dtype] = on_gpu(tensor)
        return found

    torch.empty = allocate


def calls():
    dense = moved(arguments(*(random_operand("rowwise", rows, 256) for rows in (1024, 256))))
    operands, offs, _ = random_groups("m", [512, 512], 1024, 256, 256)
    *grouped, offs, x = moved([*operands, offs, torch.randn(16, 256)])
    return {
        "scaled_mm": lambda: scaledmm.scaled_mm(*dense),
        "scaled_grouped_mm": lambda: scaledmm.scaled_grouped_mm(*grouped, offs=offs),
        "quantize, tensorwise": lambda: scaledmm.quantize(x, "tensorwise"),
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        StandIn(folder, ["sm_90"])
        functions = calls()
        allocate_on_the_host()
        print(f"stand-in driver, torch {torch.__version__}, triton {triton.__version__}")
        for name, function in functions.items():
            function()
            times = timeit.repeat(function, timer=time.thread_time, number=CALLS, repeat=ROUNDS)
            print(f"{name}: {min(times) / CALLS * 1e6:.1f} µs of CPU time")


if __name__ == "__main__":
    main()
