"""Triton's kernels and torch's compiler, whose code does not run as Python's does."""

import pytest

from tests.reuse.recording import RecordedTree

FILES = {
    "lib/__init__.py": "from lib import helpers, kernels",
    "lib/helpers.py": """
        import triton

        @triton.jit
        def by_name(x):
            return x + 1

        @triton.jit
        def by_module(x):
            return x + 2

        @triton.jit
        def by_argument(x):
            return x + 3

        @triton.jit
        def by_field(x):
            return x + 8

        class Epilogue:
            def __init__(self, function):
                self.function = function
    """,
    "lib/kernels.py": """
        import triton
        import triton.language as tl
        from lib import helpers
        from lib.helpers import by_name as renamed

        def prune(configs, arguments, **options):
            return configs[:1]

        @triton.autotune(
            [triton.Config({"N": n}) for n in (16, 32)],
            key=[],
            prune_configs_by={"early_config_prune": prune},
            do_bench=lambda call, quantiles: [1, 1, 1],
        )
        @triton.jit
        def tuned(x, N: tl.constexpr):
            tl.store(x, renamed(4))

        @triton.jit
        def plain(x, F: tl.constexpr):
            tl.store(x, helpers.by_module(F(5)))

        def keep_one(configs, arguments, **options):
            return configs[-1:]

        PRUNING = {"early_config_prune": keep_one}

        @triton.jit
        def untuned(x, E: tl.constexpr, N: tl.constexpr):
            tl.store(x, E.function(N))

        fused = triton.autotune(
            [triton.Config({"N": 1}), triton.Config({"N": 2})],
            [],
            PRUNING,
            do_bench=lambda call, quantiles: [1, 1, 1],
        )(untuned)

        @triton.jit
        def idle(x):
            tl.store(x, 6)

        def traced(x):
            return x + 7
    """,
    # All of a launch is real but the device and the compiler.
    "conftest.py": """
        import types, torch, triton
        from triton.backends.compiler import GPUTarget

        triton.runtime.driver.set_active(types.SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
        ))
        triton.runtime.JITFunction._do_compile = lambda *arguments: None
    """,
    "test_kernels.py": """
        import torch
        from lib import helpers, kernels

        def test_tuned_1(): kernels.tuned[(1,)](torch.zeros(1))
        def test_tuned_2(): kernels.tuned[(1,)](torch.zeros(1))
        def test_plain(): kernels.plain[(1,)](torch.zeros(1), F=helpers.by_argument)

        EPILOGUE = helpers.Epilogue(helpers.by_field)
        def test_fused_1(): kernels.fused[(1,)](torch.zeros(1), EPILOGUE)
        def test_fused_2(): kernels.fused[(1,)](torch.zeros(1), EPILOGUE)

        def test_compiled():
            function = torch.compile(kernels.traced, backend="eager", fullgraph=True)
            assert function(torch.zeros(1)) == 7
    """,
}
TUNED = {"tuned_1", "tuned_2"}
FUSED = {"fused_1", "fused_2"}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return RecordedTree(tmp_path_factory.mktemp("tree"), FILES)


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("kernels", "import triton\n", "# moved\nimport triton\n", set()),
        ("kernels", "renamed(4)", "renamed(0)", TUNED),
        ("kernels", "(16, 32)", "(16, 64)", TUNED),
        ("kernels", "configs[:1]", "configs[1:]", TUNED),
        ("kernels", "x, 6", "x, 0", set()),
        ("kernels", "configs[-1:]", "configs[:1]", FUSED),
        ("helpers", "x + 8", "x", FUSED),
        ("helpers", "x + 1", "x", TUNED),
        ("helpers", "x + 2", "x", {"plain"}),
        ("helpers", "x + 3", "x", {"plain"}),
    ],
)
def test_a_kernel_counts_with_all_that_it_calls(tree, file, old, new, expected):
    selection = tree.select({f"lib/{file}.py": (old, new)})
    assert tree.names(selection) == expected | {"compiled"}, selection.everything


@pytest.mark.parametrize(
    ("decorator", "expected"),
    [("register('add')", "all"), ("own_cached_autotune([])", {"compiled"})],
)
def test_a_new_kernel_counts_for_all_if_a_decorator_may_register_it(tree, decorator, expected):
    new = f"@{decorator}\n@triton.jit\ndef fresh(x): pass\ndef traced"
    assert tree.names(tree.select({"lib/kernels.py": ("def traced", new)})) == expected


def test_a_kernel_that_a_later_run_has_tuned_counts_as_changed(tree):
    assert tree.names(tree.select({}, retuned={"tuned"})) == TUNED | {"compiled"}
