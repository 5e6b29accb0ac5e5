"""What a function really launched, as PyTorch's profiler saw it."""

import json
import math

import torch


def launch_sizes(function, folder):
    """The number of programs of each kernel that ``function`` launches."""
    function()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function()
        torch.cuda.synchronize()
    trace = folder / "trace.json"
    profile.export_chrome_trace(str(trace))
    events = json.loads(trace.read_text())["traceEvents"]
    sizes = [math.prod(event["args"]["grid"]) for event in events if event.get("cat") == "kernel"]
    assert sizes, "the profiler saw no kernel"
    return sizes
