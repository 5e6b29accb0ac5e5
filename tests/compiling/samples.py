"""A tiny kernel library, and a driver that names a target and has no device."""

DRIVER = """
    import types

    import triton
    from triton.backends.compiler import GPUTarget


    class Driver:
        utils = types.SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 1 << 16},
            load_binary=lambda *given: (1, 1, 0, 0, 1024),
            unload_module=lambda module: None,
        )

        def launcher_cls(self, source, metadata):
            with (NOTES / "launchers").open("a") as file:
                print("late" if hasattr(metadata, "name") else "early", file=file)
            return lambda *arguments: None

        def get_current_target(self):
            return GPUTarget("cuda", 90, 32)

        def get_current_device(self):
            return 0

        def get_current_stream(self, device):
            return 0


    class Tensor:
        dtype = "torch.float32"

        def data_ptr(self):
            return 0


    def note(*, src, metadata, cache_hit, **others):
        if not cache_hit:
            with (NOTES / "compiled").open("a") as file:
                print(src.name, metadata["num_warps"], file=file)


    triton.runtime.driver.set_active(Driver())
    triton.knobs.compilation.listener = note
"""

FILES = {
    "driver.py": DRIVER,
    "library/__init__.py": """
        import sys

        assert "driver" in sys.modules, "importing this library asks the device what it is"
        HAS_FAST_MATH = False
    """,
    "library/settings.py": """
        import triton.language as tl

        OFFSET = tl.constexpr(3)
    """,
    "library/helpers.py": """
        import triton

        from library import HAS_FAST_MATH

        if HAS_FAST_MATH:
            @triton.jit
            def scaled(x):
                return x * 2.5
        else:
            @triton.jit
            def scaled(x):
                return x * 2.0

        @triton.jit
        def halved(x):
            return x / 2.0
    """,
    "library/kernels.py": """
        import triton
        import triton.language as tl

        from . import settings
        from .helpers import halved, scaled

        STEP = tl.constexpr(1)
        TIMES = iter(range(9, 0, -1))


        def ever_faster(launch, quantiles):
            launch()
            return [next(TIMES)] * 3


        @triton.jit
        def shift(x, KIND: tl.constexpr):
            tl.store(x, scaled(tl.load(x)).to(KIND) + settings.OFFSET + STEP)


        @triton.autotune(
            [triton.Config({}, num_warps=warps) for warps in (1, 2, 4)],
            key=[],
            do_bench=ever_faster,
        )
        @triton.jit
        def fill(x):
            tl.store(x, 1.0)
    """,
    "conftest.py": "import driver",
    "test_kernels.py": """
        import triton.language as tl
        from driver import Tensor
        from library import kernels


        def test_shift(monkeypatch):
            monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
            kernel = kernels.shift[(1,)](Tensor(), tl.float32)
            (NOTES / "ttir").write_text(kernel.asm["ttir"])


        def test_fill():
            kernels.fill[(1,)](Tensor())
    """,
}
