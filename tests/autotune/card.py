"""A stand-in for Triton's driver. Kernels are really compiled, and their launches only noted."""

from types import SimpleNamespace

from triton.backends.compiler import GPUTarget

MOST_THREADS = 128


class Card:
    """It fits up to four warps. ``launches`` holds the warps of each; more warps are faster."""

    def __init__(self):
        self.launches = []
        self.timed = []
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 1 << 16},
            load_binary=lambda *args: (1, 1, 0, 0, MOST_THREADS),
            unload_module=lambda module: None,
        )

    def get_current_target(self):
        return GPUTarget("cuda", 80, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def launcher_cls(self, source, metadata):
        return lambda *args: self.launches.append(metadata.num_warps)

    def get_benchmarker(self):
        return self._bench

    def _bench(self, launch, quantiles):
        launch()
        self.timed.append(self.launches.pop())
        return [1 / self.timed[-1]] * 3
