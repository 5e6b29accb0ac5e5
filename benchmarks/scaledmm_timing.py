"""What scaledmm's speed table and its tuner share: timers, tables, and compiling in parallel."""

import concurrent.futures
import functools
import multiprocessing
import os
import statistics
import time

import torch
import torch._dynamo  # every custom op imports it when first called; let the forks share it

# Otherwise asking whether there is a GPU makes it unusable in forked processes.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
SAMPLES_A_TURN = 3


@functools.cache
def _filler():
    size = 2 * torch.cuda.get_device_properties(0).L2_cache_size
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def microseconds(contenders, rounds):
    """The median time of each function, by device events, with a cold L2.

    They take turns, in an order that rotates, so that the card's heat and clocks treat all alike.
    """
    events = {name: [] for name in contenders}
    for name in _turns(list(contenders), rounds):
        contenders[name]()  # or the first sample would pay for the instruction cache
        events[name] += [_sample(contenders[name]) for _ in range(SAMPLES_A_TURN)]
    torch.cuda.synchronize()
    return {
        name: statistics.median(1e3 * start.elapsed_time(end) for start, end in pairs)
        for name, pairs in events.items()
    }


def eager_microseconds(contenders, rounds, calls, wait=True):
    """The median time of a call in a plain loop, by the host's clock, with a warm L2.

    That is the host's time or the device's, whichever is longer. Without ``wait``, it is the
    host's alone, as long as the driver's queue has room for ``calls``.
    """
    times = {name: [] for name in contenders}
    for name in _turns(list(contenders), rounds):
        function = contenders[name]
        function()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        if wait:
            torch.cuda.synchronize()
        times[name].append((time.perf_counter() - start) / calls * 1e6)
    return {name: statistics.median(samples) for name, samples in times.items()}


def _turns(names, rounds):
    for turn in range(rounds):
        yield from names[turn % len(names) :] + names[: turn % len(names)]


def _sample(function):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    _filler().zero_()
    torch.cuda._sleep(400_000)  # cycles: the host gets ahead, so its time is left out
    start.record()
    function()
    end.record()
    return start, end


def print_table(head, rows):
    for cells in head, ["---"] * len(head), *rows:
        print("| " + " | ".join(cells) + " |")
    print(flush=True)


def in_parallel(function, jobs):
    """Call it before this process touches the GPU. It leaves the kernels in Triton's cache."""
    context = multiprocessing.get_context("fork")
    with concurrent.futures.ProcessPoolExecutor(min(os.cpu_count(), 16), context) as pool:
        return list(pool.map(function, jobs))
