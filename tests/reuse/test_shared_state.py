"""Changes that reach a test which does not run the changed code, in one recorded project."""

import re

import pytest

from tests.reuse.recording import RecordedTree

# Each is a module in which ``get()`` gives what ``make()`` made, and calls it only once.
KEPT = {
    "branch": """
        _block = None
        def get():
            global _block
            if _block is None:
                if make():
                    _block = 128
                else:
                    _block = 64
            return _block
    """,
    "handler": """
        _works = None
        def get():
            global _works
            if _works is None:
                try:
                    make()
                    _works = True
                except OSError:
                    _works = False
            return _works
    """,
    "lazy_module": """
        def __getattr__(name):
            if name != "value":
                raise AttributeError(name)
            found = globals()[name] = make()
            return found
        def get(): return sys.modules[__name__].value
    """,
    "lazy_object": """
        class Lazy:
            def __getattr__(self, name):
                if name != "value":
                    raise AttributeError(name)
                setattr(self, name, make())
        ONE = Lazy()
        def get(): return ONE.value
    """,
    "missing": """
        class Table(dict):
            def __missing__(self, key): self[key] = make()
        ONE = Table()
        def get(): return ONE[0]
    """,
    "default_factory": """
        ONE = collections.defaultdict(make)
        def get(): return ONE[0]
    """,
    "of_class": """
        class Plan:
            table = None
            def fill(self): self.__class__.table = make()
        def get(): return Plan.table or Plan().fill()
    """,
    "frozen": """
        class Plan:
            table = None
            def fill(self): object.__setattr__(self, "table", make())
        ONE = Plan()
        def get(): return ONE.table or ONE.fill()
    """,
    "buffer": """
        class Rotary(dict):
            def register_buffer(self, name, value): operator.setitem(self, name, value)
            def fill(self): self.register_buffer("cosines", make())
        ONE = Rotary()
        def get(): return ONE.get("cosines") or ONE.fill()
    """,
    "getter": """
        _all = {}
        def of_device(): return _all
        def get():
            known = of_device()
            if 0 not in known:
                known[0] = make()
    """,
    "registered": """
        ALL = []
        @ALL.append
        @functools.cache
        def first(): return make()
        def get(): return ALL[0]()
    """,
    "appended": """
        ALL = []
        @functools.cache
        def second(): return make()
        ALL.append(second)
        def get(): return ALL[0]()
    """,
    "indexed": """
        class Plans:
            @functools.cache
            def __getitem__(self, key): return make()
        ONE = Plans()
        def get(): return ONE[0]
    """,
    "computed_name": """
        @functools.cache
        def plan_a(): return make()
        def get(kind="a"): return globals()["plan_" + kind]()
    """,
    "wrapped_method": """
        class Planner:
            def __init__(self): self.planned = functools.cache(self.plan)
            def plan(self): return make()
        ONE = Planner()
        def get(): return ONE.planned()
    """,
    "wrapped_lambda": """
        fast = functools.cache(lambda: make() + 1)
        def get(): return fast()
    """,
}
START = """
        import collections, functools, operator, sys
        def make(): return 1
"""


def own_names(text, module):
    """Names are followed across files, so no two modules may share one."""
    return re.sub(r"\b(make|get(?=\(\)|\(kind)|ONE|ALL|table|value|fill)\b", rf"\1_{module}", text)


FILES = {
    **{f"in_{name}.py": own_names(START + text, name) for name, text in KEPT.items()},
    **{
        f"test_in_{name}.py": f"""
            import in_{name} as subject
            def test_{name}_1(): subject.get_{name}()
            def test_{name}_2(): subject.get_{name}()
        """
        for name in KEPT
    },
    "pytest.ini": "[pytest]\naddopts = @arguments.txt",
    "arguments.txt": "-q",
    "acts.py": "print()",
    "lib.py": """
        import inspect, os

        def mode(): return "quick"
        def leaks(): return 0
        def reference(): return 2
        def fill(known): known["a"] = reference()

        def start():
            level = "3"
            os.environ["LEVEL"] = level
            os.environ["MODE"] = mode()

        def briefly(size):
            os.environ["BRIEF"] = "1"
            if size > 5:
                return
            del os.environ["BRIEF"]

        OPS = []
        @OPS.append
        def scale(x, bias=0): pass
        def takes_bias(): return "bias" in inspect.signature(OPS[0]).parameters
    """,
    "conftest.py": """
        import pytest

        @pytest.fixture(autouse=True)
        def seeded(): pass
    """,
    "test_fixtures.py": """
        import lib, pytest

        @pytest.fixture(scope="module")
        def watched():
            yield
            assert not lib.leaks()

        @pytest.fixture(scope="module")
        def references(): return {}

        def test_watched(watched): pass
        def test_fills(references): lib.fill(references)
        def test_filled(references): assert references
        def test_start(): lib.start(); lib.briefly(1)
        def test_last(): assert lib.takes_bias()
    """,
    "test_plain.py": "import pytest\ndef test_plain(): pass",
}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return RecordedTree(tmp_path_factory.mktemp("tree"), FILES)


@pytest.mark.parametrize("name", KEPT)
def test_a_kept_value_selects_the_test_that_only_reads_it(tree, name):
    selection = tree.select({f"in_{name}.py": ("return 1", "return 0")})
    assert tree.names(selection) == {f"{name}_1", f"{name}_2"}, selection.everything


CASES = {
    "what is set elsewhere": ("lib.py", '"quick"', '"slow"', "all"),
    "a variable that is set elsewhere": ("lib.py", '"3"', '"4"', "all"),
    "whether it is restored": ("lib.py", "> 5", "> 0", "all"),
    "a late import that acts": ("lib.py", "return 2", "import acts", "all"),
    "pytest's file of arguments": ("arguments.txt", "-q", "-Werror", "all"),
    "a teardown in another test": ("lib.py", "return 0", "return 1", {"watched", "last"}),
    "a fixture that a helper fills": ("lib.py", "return 2", "return 3", {"fills", "filled"}),
    "a signature that is read": ("lib.py", "x, bias=0", "x", {"last"}),
    "a fixture that overrides": (
        "test_plain.py",
        "def test",
        "@pytest.fixture\ndef seeded(): pass\ndef test",
        {"plain"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_change_selects(tree, case):
    file, old, new, expected = CASES[case]
    selection = tree.select({file: (old, new)})
    assert tree.names(selection) == expected, selection.everything or selection.tests
