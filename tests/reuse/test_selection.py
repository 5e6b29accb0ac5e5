"""One recording of a small project, and what each kind of change to it selects."""

import os
import sys

import pytest

from gpumatrix.analysis.reuse.selection import files_to_collect
from tests.reuse.recording import RecordedTree

#: Python 3.12 changed how calls are observed. $OTHER_PYTHONS names more interpreters with pytest.
PYTHONS = [sys.executable, *filter(None, os.environ.get("OTHER_PYTHONS", "").split(os.pathsep))]

FILES = {
    "README.md": "Words.",
    "notes.txt": "More words.",
    "lib/__init__.py": "from lib import caches, ops\n",
    "lib/ops.py": '''
        import functools

        def guard(function):
            @functools.wraps(function)
            def wrapper(*arguments):
                return function(*arguments)
            return wrapper

        @guard
        def add(a, b):
            """Adds."""
            return a + b

        @guard
        def mul(a, b):
            return a * b

        def either(kind):
            return add(1, 2) if kind == "add" else mul(1, 2)

        def unused():
            return 404

        def make_table():
            return [1, 2]

        TABLE = make_table()

        def threaded():
            return 7

        def for_fixture():
            return 8

        def shown():
            return 9  # a remark

        def at_the_end():
            return 10

        def handed_over():
            return 11
    ''',
    "lib/caches.py": """
        import functools

        def behind_decorator():
            return 1

        @functools.cache
        def decorated():
            return behind_decorator()

        def behind_holder():
            return 2

        held = functools.lru_cache(4)(behind_holder)

        def behind_global():
            return 3

        _value = None

        def lazy():
            global _value
            if _value is None:
                _value = behind_global()
            return _value

        def behind_object():
            return 4

        class Keeper:
            def __init__(self):
                self._known = {}

            def get(self, make):
                known = self._known
                if "key" not in known:
                    known["key"] = make()
                return known["key"]

        KEEPER = Keeper()

        def behind_setter():
            return 5

        _mode = [0]

        def set_mode(mode):
            _mode[0] = mode

        def mode():
            return _mode[0]
    """,
    "apart.py": "LIMIT = 5\nNAME = 'a'\n",
    "table.json": "[1]",
    "data/one.csv": "1",
    "data/two.csv": "2",
    "data/unread.bin": "3",
    "data/both.dat": "4",
    "tests/conftest.py": """
        import pytest
        from lib import ops

        @pytest.fixture(scope="session")
        def wide():
            return ops.for_fixture()

        @pytest.fixture
        def narrow():
            return 1

        def pytest_unconfigure():
            ops.at_the_end()
    """,
    "tests/test_apart.py": """
        import apart

        def test_limit():
            assert apart.LIMIT == 5
    """,
    "tests/test_ops.py": """
        import inspect, threading
        import pytest
        from lib import ops

        def test_add():
            assert ops.add(1, 2) == 3

        @pytest.mark.parametrize("b", [2])
        def test_mul(b, narrow):
            assert ops.mul(3, b) == 6

        def test_either():
            assert ops.either("add") == 3

        def test_thread():
            thread = threading.Thread(target=ops.threaded)
            thread.start()
            thread.join()

        def test_wide_1(wide): pass
        def test_wide_2(wide): pass
        def test_wide_3(request): request.getfixturevalue("wide")

        def test_source():
            assert "remark" in inspect.getsource(ops.shown)

        def test_reflection():
            assert not hasattr(ops, "fre" + "sh")

        def test_handing_over():
            assert ops.handed_over.__code__.co_consts
    """,
    "tests/test_caches.py": """
        from lib import caches

        def test_decorated_1(): caches.decorated()
        def test_decorated_2(): caches.decorated()
        def test_held_1(): caches.held()
        def test_held_2(): caches.held()
        def test_lazy_1(): caches.lazy()
        def test_lazy_2(): caches.lazy()
        def test_object_1(): caches.KEEPER.get(caches.behind_object)
        def test_object_2(): caches.KEEPER.get(None)
        def test_mode_1(): caches.set_mode(caches.behind_setter())
        def test_mode_2(): caches.mode()
    """,
    "tests/test_files.py": """
        import ctypes, functools, os, pathlib, subprocess
        import pytest

        @functools.cache
        def table():
            return pathlib.Path("table.json").read_text()

        def test_table_1(): table()
        def test_table_2(): table()

        @pytest.mark.parametrize("name", ["one", "two"])
        def test_read(name): pathlib.Path(f"data/{name}.csv").read_text()

        def test_look(): assert not pathlib.Path("local/settings").exists()
        def test_list(): os.listdir("data")
        def test_python_read(): open("data/both.dat").close()
        def test_native_read(): ctypes.CDLL(None).access(b"data/both.dat", 0)
        def test_outside(): open("$OUTSIDE/setting").close()
        def test_own_file(tmp_path): (tmp_path / "f").write_text(""); (tmp_path / "f").read_text()
        def test_leaves_file(tmp_path): (tmp_path.parent / "left").write_text("")
        def test_finds_file(tmp_path): (tmp_path.parent / "left").read_text()
        def test_process(): subprocess.run(["true"])

        def test_optional():
            with pytest.raises(ImportError):
                import lib.optional
    """,
}
ALWAYS = {"process", "finds_file"}
OPS, CACHES, TESTS = "lib/ops.py", "lib/caches.py", "tests/test_ops.py"


@pytest.fixture(scope="module", params=PYTHONS)
def tree(tmp_path_factory, request):
    return RecordedTree(tmp_path_factory.mktemp("tree"), FILES, python=request.param)


def twice(name):
    return {f"{name}_1", f"{name}_2"}


CASES = {
    "nothing": ({}, set()),
    "a comment": ({OPS: ("import functools", "# a\n\n\nimport functools  # b")}, set()),
    "line ends": ({"apart.py": "\ufeffLIMIT = 5\r\nNAME = 'a'\r\n"}, set()),
    "prose": ({"README.md": "Other.", "notes.txt": "Other.", "docs/a.html": ""}, set()),
    "a function": ({OPS: ("a + b", "b + a")}, {"add", "either"}),
    "the branch not taken": ({OPS: ("a * b", "b * a")}, {"mul[2]"}),
    "an unused function": ({OPS: ("404", "405")}, set()),
    "a new function": ({OPS: ("def unused", "def fresh(): pass\ndef unused")}, {"reflection"}),
    "a docstring": ({OPS: ("Adds.", "Sums.")}, {"add", "either", "reflection"}),
    "a decorator's body": ({OPS: ("return function(", "return 1 + function(")}, "all"),
    "a decorator's use": ({OPS: ("@guard\ndef mul", "def mul")}, "all"),
    "code run at import": ({OPS: ("[1, 2]", "[2, 1]")}, "all"),
    "a statement that acts": ({"apart.py": ("NAME = 'a'", "print('a')")}, "all"),
    "a constant": ({"apart.py": ("5", "6")}, {"limit"}),
    "a constant that a conftest imports": ({CACHES: ("_value = None", "_value = 1")}, "all"),
    "a new import": ({"apart.py": ("NAME", "import other\nNAME")}, "all"),
    "a syntax error": ({OPS: ("return 404", "nonlocal x")}, "all"),
    "a removed module": ({"apart.py": None}, "all"),
    "code in a thread": ({OPS: ("return 7", "return 0")}, {"thread"}),
    "a wide fixture": ({OPS: ("return 8", "return 0")}, {*twice("wide"), "wide_3"}),
    "a fixture": ({"tests/conftest.py": ("return 1", "return 0")}, {"mul[2]"}),
    "a fixture for all": ({"tests/conftest.py": ("fixture\n", "fixture(autouse=True)\n")}, "all"),
    "a last hook's helper": ({OPS: ("return 10", "return 0")}, "all"),
    "source that is read": ({OPS: ("a remark", "a word")}, {"source"}),
    "code that is not run": ({OPS: ("return 11", "return 0")}, {"handing_over"}),
    "a cache by decorator": (
        {CACHES: ("return 1", "return 0")},
        {*twice("decorated"), "reflection"},
    ),
    "a cache by call": ({CACHES: ("return 2", "return 0")}, twice("held")),
    "a cache in a global": ({CACHES: ("return 3", "return 0")}, twice("lazy")),
    "a cache in an object": ({CACHES: ("return 4", "return 0")}, twice("object")),
    "a value that is set": ({CACHES: ("return 5", "return 0")}, twice("mode")),
    "a new leak": (
        {TESTS: ("assert ops.add", "caches.set_mode(1); assert ops.add")},
        {"add", *twice("mode")},
    ),
    "a leak outside": ({TESTS: ("assert ops.add", "inspect.x = 1; assert ops.add")}, "all"),
    "a test": ({TESTS: ("== 6", "== 7")}, {"mul[2]"}),
    "a test's cases": ({TESTS: ("[2]", "[2, 3]")}, {"mul[2]"}),
    "a new test file": ({"tests/test_new.py": "import pytest\ndef test_new(): pass"}, set()),
    "a new test file that acts": ({"tests/test_new.py": "import os\nos.chdir('/')"}, "all"),
    "a new conftest": ({"conftest.py": ""}, "all"),
    "pytest's settings": ({"pytest.ini": ""}, "all"),
    "a file that is read": ({"data/one.csv": "0"}, {"read[one]"}),
    "a file that is cached": ({"table.json": "[]"}, twice("table")),
    "a file that is gone": ({"data/two.csv": None}, {"read[two]", "list"}),
    "a file that was looked for": ({"local/settings": ""}, {"look"}),
    "a file in a listing": ({"data/more/three.csv": ""}, {"list"}),
    "a file read natively too": ({"data/both.dat": "0"}, {"python_read", "native_read"}),
    "a file that nobody was seen to read": ({"data/unread.bin": "0"}, "all"),
    "a module that was looked for": ({"lib/optional.py": ""}, "all"),
    "a module that shadows": ({"tests/inspect.py": ""}, "all"),
    "a module that nothing imports": ({"lib/fresh.py": "print()"}, set()),
}


@pytest.mark.parametrize("case", CASES)
def test_a_change_selects(tree, case):
    changes, expected = CASES[case]
    selection = tree.select(changes)
    assert tree.names(selection) == (expected if expected == "all" else expected | ALWAYS), (
        selection.everything or selection.tests
    )


@pytest.mark.parametrize(
    ("case", "same"),
    [
        ("a function", True),
        ("a comment", True),
        ("a file that is read", True),
        ("a test's cases", False),
        ("a new test file", False),
        ("a constant", False),
        ("a new function", False),
    ],
)
def test_collection_is_spared_only_where_it_cannot_differ(tree, case, same):
    assert tree.select(CASES[case][0]).same_collection is same


def test_moving_a_function_selects_nothing(tree):
    text = tree.files[OPS].decode()
    moved = "def threaded():\n    return 7\n"
    assert tree.names(tree.select({OPS: text.replace(moved, "") + moved})) == ALWAYS


def test_a_file_outside_the_project_counts_by_its_state(tree):
    outside = {one.path: {one.name} for one in tree.recording.inputs}
    outside[f"{tree.outside}/setting"] = {"absent"}
    assert tree.names(tree.select({}, outside=outside)) == {"outside", *ALWAYS}


def test_without_its_recorded_text_a_changed_file_counts_for_all(tree):
    selection = tree.select(CASES["a comment"][0], read_recorded=lambda path: None)
    assert "not in git" in selection.everything


def test_a_setup_command_may_read_any_file_that_tests_do_not_import(tree):
    assert tree.names(tree.select({"setup.py": ""}, builds=True)) == "all"
    assert tree.names(tree.select({TESTS: ("== 6", "== 7")}, builds=True)) == {"mul[2]", *ALWAYS}


def test_a_file_is_left_uncollected_only_if_its_import_is_quiet(tree):
    kept = files_to_collect(tree.select({}).project, {TESTS})
    assert kept == {TESTS, "tests/test_files.py"}  # a decorator there may do anything
