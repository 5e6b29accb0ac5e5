"""SIMULATED: stand-ins for compute-sanitizer and for NVIDIA's driver. No kernel runs.

The reports have the form that the tool's manual shows, and the options are those of its --help.
As a program, this is the tool. A conftest that calls ``install`` gets the driver.
"""

import ctypes
import os
import subprocess
import sys

OUT_OF_BOUNDS = """\
========= Invalid __global__ {access} of size 4 bytes
=========     at {kernel}+0x90 in {line}
=========     by thread ({thread},0,0) in block (0,0,0)
=========     Access to 0x710fdca00100 is out of bounds
=========     and is 1 bytes after the nearest allocation at 0x710fdca00000 of size 256 bytes
=========
"""
RACE = """\
========= Error: Race reported between Write access at {kernel}+0x90 in {line}
=========     and Read access at {kernel}+0x100 in {line} [508 hazards]
=========
"""


def say(text):
    with open(os.environ["STAND_IN_LOG"], "a") as log:
        log.write(text)


def report(kernel, line, access="write", thread=0):
    form = RACE if os.environ["STAND_IN_TOOL"] == "racecheck" else OUT_OF_BOUNDS
    say(form.format(kernel=kernel, line=line, access=access, thread=thread))


class Driver:
    def __getattr__(self, name):
        return lambda *arguments: 0

    def cuDeviceGetCount(self, number):
        number._obj.value = 1

    def cuDevicePrimaryCtxGetState(self, device, flags, active):
        active._obj.value = not os.environ.get("STAND_IN_IDLE")

    def cuModuleGetFunction(self, kernel, module, name):
        self._name = name.decode()

    def cuLaunchKernel(self, *arguments):
        if not os.environ.get("STAND_IN_BLIND"):
            report(self._name, "planted.ptx:1", "read")


def install():
    from gpumatrix.plugin.checks import sanitizer

    real, sanitizer.PATIENCE = ctypes.CDLL, 0.3
    ctypes.CDLL = lambda name, *a, **k: Driver() if name == "libcuda.so.1" else real(name, *a, **k)


if __name__ == "__main__":
    words, options = sys.argv[1:], {}
    while words[0].startswith("--"):
        options[words[0]], words = words[1], words[2:]
    os.environ.update(STAND_IN_LOG=options["--log-file"], STAND_IN_TOOL=options["--tool"])
    say("========= COMPUTE-SANITIZER\n")
    sys.exit(subprocess.call(words))
