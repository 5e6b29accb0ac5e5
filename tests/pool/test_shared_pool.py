"""Runs on a cluster that others use too."""

import socket
import subprocess
import sys
from collections import Counter
from itertools import combinations

from tests.projects import Project, wait_until

PASSES = {"test_a.py": "def test_a(): pass"}
TIMED = """
import os, time, pytest

def work(seconds, name=""):
    began = time.time()
    time.sleep(seconds)
    print(os.environ["GPUMATRIX_DEVICES"], began, time.time(), name, file=open(NOTES / "work", "a"))
"""


def spans(project):
    rows = (line.split() for line in project.lines("work"))
    return [(set(row[0].split(",")), float(row[1]), float(row[2]), *row[3:]) for row in rows]


def overlap(one, other):
    return bool(one[0] & other[0]) and one[1] < other[2] and other[1] < one[2]


def test_pool_lists_nodes_and_devices(joined):
    ran = joined.run(command="pool")
    listed = {device["id"]: device["hardware"] for device in ran.report["devices"]}
    assert listed == {"plain:cpu": "cpu", "mixed:0": "L4", "mixed:1": "L4", "mixed:2": "B200"}
    assert "simulated L4" in ran.out


def test_absent_hardware_makes_the_run_incomplete_and_the_rest_runs(joined):
    ran = joined.write(PASSES).run("--hardware", "cpu,MI300")
    assert (ran.code, ran.outcomes("cpu")) == (3, {"test_a": "passed"})
    assert [incident["hardware"] for incident in ran.incidents("missing_hardware")] == ["MI300"]
    assert ran.report["simulated"] is False


def test_an_address_without_a_cluster(project):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        ran = project.write(PASSES).run("--address", f"127.0.0.1:{ours.getsockname()[1]}")
    assert ran.code == 3
    assert "cannot join Ray at 127.0.0.1" in ran.err


def test_the_project_is_shipped_with_its_built_files(joined):
    test = """
    import os, pathlib, subprocess
    def test_a():
        assert pathlib.Path("build/ext.so").read_text() == "built"
        assert pathlib.Path("link").read_text() == "built"
        assert subprocess.call(["./tool"]) == 0
        assert not os.path.exists("private.key") and not os.path.exists("env")
        print(os.getcwd(), file=open(NOTES / "where", "a"))
    """
    files = {
        "build/ext.so": "built",
        "tool": "#!/bin/sh\n",
        "private.key": "",
        "env/pyvenv.cfg": "",
    }
    joined.write({**files, "test_a.py": test, ".gitignore": "build", ".gpumatrixignore": "*.key"})
    (joined.root / "tool").chmod(0o755)
    (joined.root / "link").symlink_to(joined.root / "build/ext.so")
    assert joined.run("--hardware", "cpu").code == 0
    assert joined.lines("where") != [str(joined.root)]


def test_setup_runs_once_for_each_hardware_and_tree(joined):
    setup = "echo $GPUMATRIX_HARDWARE >> $NOTES/setup; echo 'VALUE = 1' > made.py"
    matrix = f'version: 1\nsuites:\n  s: {{paths: [test_a.py], setup: "{setup}"}}'
    joined.write({"hardware_matrix.yaml": matrix, "test_a.py": "def test_a(): import made"})
    for _ in range(2):
        assert joined.run().code == 0
        assert sorted(joined.lines("setup")) == ["B200", "L4", "cpu"]
    joined.write({"new.py": ""})
    assert joined.run("--hardware", "cpu").code == 0
    assert len(joined.lines("setup")) == 4


def test_setup_in_the_checkout_runs_again_only_after_a_change(project):
    setup = "echo built >> $NOTES/setup; date +%N > made; test ! -e broken"
    matrix = f'version: 1\nsuites:\n  s: {{paths: [test_a.py], setup: "{setup}"}}'
    project.write({"hardware_matrix.yaml": matrix, **PASSES})
    assert [project.run().code, project.run().code, len(project.lines("setup"))] == [0, 0, 1]
    ran = project.write({"broken": ""}).run()
    assert ran.code == 3
    assert "exited with status 1" in ran.incidents("setup_failed")[0]["message"]


def test_each_hardware_has_its_own_python_and_environment(joined):
    other = joined.notes / "rocm"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", other], check=True)
    (packages,) = other.glob("lib/*/site-packages")
    ours = next(path for path in sys.path if path.endswith("site-packages"))
    (packages / "borrowed.pth").write_text(ours)
    matrix = f"""
    version: 1
    hardware:
      B200: {{python: {other}/bin/python, env: {{BUILD: other}}}}
      L4: {{python: /no/such/python}}
    """
    test = """
    import os, sys
    def test_a(hardware):
        assert sys.prefix.endswith("rocm") == ("BUILD" in os.environ) == (hardware == "B200")
    """
    ran = joined.write({"hardware_matrix.yaml": matrix, "test_a.py": test}).run()
    assert ran.outcomes("cpu") == ran.outcomes("B200") == {"test_a": "passed"}
    assert ran.code == 3
    assert "/no/such/python" in ran.incidents("setup_failed")[0]["message"]


def test_two_runs_share_a_store_and_never_a_device_that_one_needs_alone(joined):
    tests = """
@pytest.mark.parametrize("n", range(6))
def test_shared(n): work(0.1, "shared")
@pytest.mark.exclusive
@pytest.mark.parametrize("n", range(2))
def test_alone(n): work(0.2, "alone")
def test_benchmark(gpu_benchmark):
    work(0.2, "alone")
    gpu_benchmark(lambda: None)
@pytest.mark.gpus(2)
@pytest.mark.parametrize("n", range(2))
def test_pair(n): work(0.2, "alone")
@pytest.mark.gpus(3)
def test_three(): pass
"""
    joined.write({"test_a.py": TIMED + tests})
    both = [joined.start("--hardware", "L4", "--workers-per-device", 2) for _ in range(2)]
    runs = [running.wait() for running in both]
    assert {ran.report["run"]["id"] for ran in runs} == {1, 2}
    for ran in runs:
        assert (ran.code, Counter(ran.outcomes().values())) == (3, {"passed": 11, "not_run": 1})
        assert "needs 3 L4 on one node" in ran.result("test_three")["message"]
        assert ran.result("test_benchmark")["measurements"][0]["timer"] == "clock"
    done = spans(joined)
    assert Counter(len(span[0]) for span in done) == {1: 18, 2: 4}
    assert not any(overlap(a, b) for a, b in combinations(done, 2) if "alone" in (a[3], b[3]))


def test_a_long_run_hands_its_device_to_a_higher_priority(joined, cluster, tmp_path):
    long = """
@pytest.mark.parametrize("n", range(2000))
def test_long(n): work(0 if (NOTES / "urgent").exists() else 0.2, "long")
"""
    nightly = joined.write({"test_a.py": TIMED + long}).start("--hardware", "B200")
    wait_until(lambda: joined.lines("work"))
    gate = Project(tmp_path / "gate").join(cluster)
    gate.notes = joined.notes
    gate.write(
        {"test_a.py": TIMED + "def test_a(): work(0.5, 'urgent'); (NOTES / 'urgent').touch()"}
    )
    impatient = gate.run("--hardware", "B200", "--max-queue", 1, "--json", tmp_path / "i.json")
    assert impatient.code == 3
    assert "--max-queue" in impatient.out
    assert gate.run("--hardware", "B200", "--priority", 1, "--json", tmp_path / "g.json").code == 0
    assert Counter(nightly.wait().outcomes().values()) == {"passed": 2000}
    (urgent,) = (span for span in spans(joined) if span[3] == "urgent")
    others = [span for span in spans(joined) if span[3] == "long"]
    assert len(others) == 2000
    assert not any(overlap(urgent, span) for span in others)
    assert others[0][1] < urgent[1] < others[-1][1]


def test_a_bad_card_is_quarantined_and_blames_no_test(joined):
    tests = """
    import os, time, pytest

    @pytest.mark.parametrize("n", range(12))
    def test_a(n):
        (NOTES / os.environ["GPUMATRIX_DEVICE"]).touch()
        while len(list(NOTES.iterdir())) < 2:
            time.sleep(0.01)
        assert os.environ["GPUMATRIX_DEVICE"] != "mixed:1"
        time.sleep(0.1)
    """
    joined.write({"test_a.py": tests})
    ran = joined.run("--hardware", "L4", "--", "--disable-plugin-autoload")
    assert (ran.code, set(ran.outcomes().values())) == (0, {"passed"})
    assert [incident["device"] for incident in ran.incidents("bad_card")] == ["mixed:1"]


def test_a_card_that_fails_its_canary_is_quarantined(joined):
    canary = "echo wrong sum; test $GPUMATRIX_DEVICE != mixed:0"
    joined.write({"hardware_matrix.yaml": f"version: 1\nhardware:\n  L4: {{canary: {canary}}}"})
    ran = joined.write(PASSES).run("--hardware", "L4")
    (incident,) = ran.incidents("bad_card")
    assert (ran.code, incident["device"]) == (0, "mixed:0")
    assert "wrong sum" in incident["message"]
