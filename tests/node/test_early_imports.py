"""What is imported before the lease must look to a project as a cold start does, or be given up."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpumatrix.model import Target
from gpumatrix.model.messages import ImportScope, Source
from gpumatrix.model.secrets import Secrets
from gpumatrix.node.agent.import_records import ImportRecord
from gpumatrix.node.process.wire import Import, Imported
from tests.gate.projects import GitProject
from tests.projects import clean_environment

LIBRARIES = {
    "torch/__init__.py": """
import ctypes, importlib.util, os, warnings, helper
ctypes.CDLL(os.path.dirname(__file__) + "/libc10.so")
assert importlib.util.find_spec("sound")
MODE = os.environ.get("TORCH_MODE")
os.environ["SET_BY_TORCH"] = "1"
warnings.warn("old", DeprecationWarning)
warnings.warn("you import what is old", FutureWarning, stacklevel=2)
warnings.warn("said once", ImportWarning); warnings.simplefilter("ignore", ImportWarning)
""",
    "torch/extra.py": "import vision",
    "torch/threads.py": "import threading; threading.Timer(0.1, int).start()",
    "torch/_C.py": """
import os
def _cuda_getDeviceCount():
    from torch import cuda
    cuda.STARTED = True
    return int(os.environ["CARDS"])
""",
    "torch/cuda.py": """
import os, torch._C
STARTED = False
def is_initialized(): return STARTED
def is_available(): return torch._C._cuda_getDeviceCount() > 0
def device_count(): return int(os.environ["CARDS"])
""",
    "torch/asks.py": "import torch.cuda; HAS_GPU = torch.cuda.is_available()",
    "torch/counts.py": "import torch.cuda; torch._C._cuda_getDeviceCount()",
    "vision.py": "import torch",
    "helper.py": "",
    "transformers/__init__.py": """
def __getattr__(name):
    globals()[name] = __import__("importlib").import_module(".model", __name__).Model
    return globals()[name]
""",
    "transformers/model.py": "class Model: pass",
    "transformers/user.py": "from transformers import Model",
}
BEFORE, AFTER = {"TORCH_MODE": "a"}, {"TORCH_MODE": "a", "SET_BY_TORCH": "1"}
LATER = ("torch.extra", "transformers", "transformers.model", "transformers.user")
STEPS = [("torch", BEFORE), *((module, AFTER) for module in LATER)]
SET = "import os, sys; os.environ['TORCH_MODE'] = 'a'\n"
REST = "\nimport torch.extra\nfrom transformers import Model\nimport transformers.user"
#: What a project does, and why it is started again cold.
PROJECTS = {
    "unchanged": (f"{SET}import torch; assert torch.MODE == 'a'{REST}", "warm"),
    "sees nothing early": (
        f"""{SET}import importlib.util
assert importlib.util.find_spec("torch").origin.endswith("__init__.py")
assert not {{"torch", "vision"}} & sys.modules.keys() and "SET_BY_TORCH" not in os.environ
import torch
assert not hasattr(torch, "extra") and os.environ["SET_BY_TORCH"]{REST}""",
        "warm",
    ),
    "sets a variable afterwards": (f"{SET}import torch{REST}; os.environ['X'] = ''", "warm"),
    "another value": (
        SET.replace("'a'", "'b'") + "import torch",
        "torch is imported with another TORCH_MODE",
    ),
    "sets it too late": (f"import torch\n{SET}", "torch is imported with another TORCH_MODE"),
    "one more between imports": (
        f"{SET}import torch; os.environ['X'] = ''{REST}",
        "torch.extra is imported with another X",
    ),
    "imports it through another library": (
        f"import vision\n{SET}import torch{REST}",
        "vision is imported in another order",
    ),
    "drops an import": (f"{SET}import torch", "torch.extra is no longer imported"),
    "has its own torch": (
        f"{SET}sys.path.insert(0, 'vendored'); import torch",
        "torch now comes from another place",
    ),
    "shadows what torch imports": (
        f"{SET}sys.path.insert(0, 'tests'); import torch",
        "the project has its own helper",
    ),
    "puts a stub in its place": (
        f"{SET}sys.modules['torch'] = sys; import torch",
        "torch is no longer imported",
    ),
    "patches torch before another import": (
        f"{SET}import torch; torch.empty = lambda: 0{REST}",
        "torch.empty is patched before torch.extra is imported",
    ),
    "patches torch afterwards": (f"{SET}import torch{REST}; torch.empty = lambda: 0", "warm"),
    "puts its own folder first": (
        f"{SET}sys.path.insert(0, os.getcwd() + '/'); import torch{REST}",
        "warm",
    ),
    "makes warnings errors": (
        f"{SET}import warnings; warnings.simplefilter('error'); import torch",
        "a warning of torch is now an error",
    ),
    "makes its own warnings errors": (
        f"{SET}import warnings; warnings.filterwarnings('error', module='conftest'); import torch",
        "a warning of torch is now an error",
    ),
    "makes an error of what torch later ignores": (
        f"{SET}import warnings; warnings.simplefilter('error', ImportWarning); import torch",
        "a warning of torch is now an error",
    ),
    "blocks what torch imports": (
        f"{SET}sys.modules['helper'] = None; import torch",
        "the project has put its own helper in place",
    ),
    "loads its extension before torch": (
        f"{SET}import ctypes; ctypes.CDLL('./ext.so'); import torch",
        "ext.so is loaded before libc10, which it needs",
    ),
    "loads its extension after torch": (
        f"{SET}import ctypes, torch; ctypes.CDLL('./ext.so'){REST}",
        "warm",
    ),
}
SOME_FILES = {"some files": (f"{SET}import torch; import transformers.user", False)}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def serve(folder, steps, pieces=(), files=(), packages=""):
    own = {"vendored/torch.py": "", "tests/helper.py": "", "sound.py": "", "warns.py": "'\\d'"}
    write(folder / "site-packages", LIBRARIES)
    write(folder / "project", {**own, **dict(files)})
    torch, build = folder / "site-packages/torch", ["cc", "-shared", "-xc", os.devnull, "-o"]
    subprocess.run([*build, torch / "libc10.so", "-Wl,-soname,libc10.so"], check=True)
    needs = ["-Wl,--no-as-needed", f"-L{torch}", "-lc10"]
    subprocess.run([*build, folder / "project/ext.so", *needs], check=True)
    path = os.pathsep.join(str(folder / name) for name in ("project", "site-packages"))
    given = json.dumps([steps, dict(pieces), packages])
    return subprocess.run(
        [sys.executable, Path(__file__).with_name("early_server.py"), given],
        cwd=folder / "project",
        env=clean_environment() | {"PYTHONPATH": path, "PWD": str(folder / "project")},
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("early")
    pieces = {name: (code, True) for name, (code, _) in PROJECTS.items()} | SOME_FILES
    done = serve(folder, STEPS, pieces)
    assert done.stdout, done.stderr
    return SimpleNamespace(endings=json.loads(done.stdout), project=folder / "project")


@pytest.mark.parametrize("name", PROJECTS)
def test_a_process_stays_warm_only_if_it_imports_as_was_recorded(served, name):
    assert served.endings[name] == PROJECTS[name][1]


def test_where_no_import_has_changed_a_process_may_need_only_some(served):
    assert served.endings["some files"] == "warm"


def test_bytecode_is_written_unless_it_would_hide_a_warning(served):
    assert [file.name.split(".")[0] for file in served.project.rglob("*.pyc")] == ["sound"]


@pytest.mark.parametrize("cards", ["0", "2"])
def test_a_library_may_ask_whether_there_is_a_gpu_but_not_open_it(tmp_path, cards):
    steps = [(name, {"CARDS": cards}) for name in ("torch", "torch.cuda", "torch.asks")]
    code = f"""import os; os.environ["CARDS"] = "{cards}"
import torch; del os.environ["SET_BY_TORCH"]
import torch.cuda, torch.asks
assert torch.asks.HAS_GPU is {cards != "0"} and not torch.cuda.STARTED
assert torch.cuda.is_available() is torch.asks.HAS_GPU and torch.cuda.STARTED"""
    done = serve(tmp_path, steps, {"asks": (code, True)})
    assert json.loads(done.stdout) == {"asks": "warm"}
    done = serve(tmp_path, [*steps, ("torch.counts", {"CARDS": cards})])
    assert done.stderr.strip() == "torch.counts now starts a thread or uses a device"


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"files": {"helper.py": "print('ran')"}}, "the project has its own helper"),
        ({"packages": "others"}, "the installed packages have changed"),
        ({"steps": [*STEPS, ("torch.threads", {})]}, "now starts a thread or uses a device"),
        ({"steps": [("os", {})]}, "os is no library that is imported ahead"),
    ],
)
def test_a_server_refuses_a_record_that_no_longer_fits(tmp_path, given, reason):
    done = serve(tmp_path, **{"steps": STEPS, **given})
    assert done.stdout == ""
    assert done.stderr.strip().endswith(reason)


def record_in(cache, arguments=(), environ=()):
    launch = SimpleNamespace(
        target=Target("s", "default", "H100"),
        source=Source("/project", "/project"),
        arguments=arguments,
        python=None,
        env={},
        secrets=Secrets({"GIVEN": "hunter2222"}),
    )
    return ImportRecord(SimpleNamespace(cache=cache, environ=dict(environ)), launch)


def keep(record, env=(), harmless=("torch", "triton", "scipy")):
    steps = Import("torch", {}, None), Import("triton", dict(env), None), Import("scipy", {}, None)
    record.write(Imported("packages", steps, 1, ()), harmless)


def modules(record, scope=ImportScope.ALL):
    imports = record.read(scope)
    return imports and [step.module for step in imports.steps]


@pytest.mark.parametrize(
    "env",
    [{"HF_TOKEN": "hunter"}, {"TORCH_X": "--hunter2222"}, {"DATABASE": "db://me:hunter@host"}],
)
def test_a_record_ends_before_a_value_that_may_be_secret(tmp_path, env):
    keep(record := record_in(tmp_path), env)
    assert modules(record) == ["torch"]
    assert not any("hunter" in file.read_text() for file in tmp_path.glob("imports/*"))


def test_a_record_ends_before_an_import_that_is_not_known_to_leave_devices_alone(tmp_path):
    keep(record := record_in(tmp_path), harmless=["torch", "scipy"])
    assert modules(record) == ["torch"]


def test_other_tests_get_the_conftests_imports_and_another_environment_none(tmp_path):
    keep(record_in(tmp_path), {"TRITON_F32_DEFAULT": "ieee", "VERBOSE": "false", "GONE": None})
    assert modules(record_in(tmp_path)) == ["torch", "triton", "scipy"]
    assert modules(record_in(tmp_path), ImportScope.CONFTESTS) == ["torch"]
    assert modules(record_in(tmp_path, arguments=("other.py",))) == ["torch"]
    assert modules(record_in(tmp_path, environ={"MODE": "1"})) is None


def test_two_wrong_guesses_in_a_row_pause_guessing(tmp_path):
    keep(record := record_in(tmp_path))
    for right in (False, True, False):
        record.judge(right)
        assert modules(record)
    record.judge(right=False)
    assert modules(record) is None


@pytest.mark.parametrize("text", ["", "[1, 2, 3]", '["", [["torch", 1, 2]], []]', "{}"])
def test_a_damaged_record_is_none(tmp_path, text):
    keep(record := record_in(tmp_path))
    for file in tmp_path.glob("imports/*"):
        file.write_text(text)
    assert modules(record) is None


@pytest.mark.slow
def test_a_run_imports_before_its_lease_and_a_changed_conftest_gets_a_cold_verdict(joined):
    torch = """
        import os, plugged
        MODE, PROCESS = os.environ["TORCH_MODE"], os.getpid()
    """
    conftest = """
        import os
        os.environ["TORCH_MODE"] = "old"
        import torch

        def pytest_configure(config):
            print(torch.PROCESS != os.getpid(), file=open(NOTES / "warm", "a"))
    """
    suite = "{paths: [test_a.py], env: {PYTHONPATH: site-packages}}"
    joined.write(
        {
            "hardware_matrix.yaml": f"version: 1\nsuites:\n  s: {suite}",
            "site-packages/torch/__init__.py": torch,
            "site-packages/plugged/__init__.py": "",
            "site-packages/plugged-1.dist-info/METADATA": "Name: plugged",
            "site-packages/plugged-1.dist-info/RECORD": "plugged/__init__.py,,",
            "site-packages/plugged-1.dist-info/entry_points.txt": "[pytest11]\nplugged = plugged",
            "pytest.ini": "[pytest]\nfilterwarnings = error::pytest.PytestAssertRewriteWarning",
            "conftest.py": conftest,
            "test_a.py": "import torch\ndef test_a(): assert torch.MODE == 'old'",
        }
    )

    def run():
        (joined.notes / "warm").unlink(missing_ok=True)
        ran = joined.run("--hardware=B200", "--workers-per-device=1", "--retries=0", "-v")
        return ran.outcomes()["test_a"], set(joined.lines("warm")), ran.err

    assert run()[:2] == ("passed", {"False"})
    outcome, warm, log = run()
    assert (outcome, warm) == ("passed", {"True"})
    assert log.index("imported ahead for") < log.index("is ours")
    joined.write({"conftest.py": conftest.replace("old", "newer")})
    outcome, _, log = run()
    assert outcome == "failed"
    assert "torch is imported with another TORCH_MODE" in log


def recorded_warm(joined, files, path="site-packages"):
    """Records a run that imports ahead. Gives a function that gates with reuse."""
    suite = f"{{paths: [test_a.py], env: {{PYTHONPATH: '{path}'}}}}"
    repo = GitProject(joined)
    repo.commit({"hardware_matrix.yaml": f"version: 1\nsuites:\n  s: {suite}", **files})
    options = "--hardware=B200", "--workers-per-device=1", "--retries=0"
    joined.run(*options)
    assert "imported ahead for" in joined.run(*options, "--record-inputs", "-v").err
    return lambda: repo.gate("--reuse", *options[1:], hardware="B200")


@pytest.mark.slow
def test_what_a_library_reads_while_it_is_imported_ahead_is_recorded(joined):
    files = {
        "site-packages/torch/__init__.py": "MODE = open('mode.txt').read().strip()",
        "mode.txt": "old",
        "unread.txt": "old",
        "test_a.py": "import torch\ndef test_a(): assert torch.MODE == 'old'",
    }
    gate = recorded_warm(joined, files)
    joined.write({"unread.txt": "newer"})
    assert gate().result("test_a")["reused"] is not None
    joined.write({"mode.txt": "newer"})
    assert gate().outcomes()["test_a"] == "failed"


@pytest.mark.slow
def test_code_is_recorded_that_runs_while_libraries_are_imported_ahead_and_after(joined, tmp_path):
    (outside := tmp_path / "elsewhere").mkdir()
    (outside / "mode.py").write_text("NAME = 'old'")
    tests = "import torch, ops\ndef test_a(): assert torch.mode.NAME == 'old'\n"
    files = {
        "site-packages/torch/__init__.py": "import mode",
        "ops.py": "def one(): return 1",
        "test_a.py": f"{tests}def test_b(): assert ops.one() == 1",
    }
    gate = recorded_warm(joined, files, f"site-packages:{outside}")
    joined.write({"ops.py": "def one(): return 1 + 1"})
    gated = gate()
    assert gated.result("test_a")["reused"] is not None
    assert gated.outcomes()["test_b"] == "failed"
    (outside / "mode.py").write_text("NAME = 'newer'")
    assert gate().outcomes()["test_a"] == "failed"


@pytest.mark.slow
def test_tests_find_the_driver_started_if_a_library_asked_for_it_while_imported_ahead(joined):
    suite = "{paths: [test_a.py], env: {PYTHONPATH: site-packages, CARDS: '1'}}"
    parts = {f"site-packages/{name}": text for name, text in LIBRARIES.items() if "torch/" in name}
    test = "import torch, torch.asks\ndef test_a(): assert torch.cuda.STARTED"
    parts |= {"site-packages/torch/__init__.py": "import torch.cuda", "test_a.py": test}
    parts["site-packages/torch/cuda.py"] += "def is_initialized(): return False"
    joined.write({"hardware_matrix.yaml": f"version: 1\nsuites:\n  s: {suite}", **parts})
    options = "--hardware=B200", "--workers-per-device=1", "--retries=0", "-v"
    cold, warm = (joined.run(*options) for _ in range(2))
    assert "imported ahead for" in warm.err
    assert cold.outcomes() == warm.outcomes() == {"test_a": "passed"}
