"""Faults that concern a whole process, or more than one test."""

from collections import Counter

CPU = ("--hardware", "cpu")


def test_dozens_of_crashes_in_a_row(joined):
    tests = """
    import os, pytest

    @pytest.mark.parametrize("n", range(30))
    def test_t(n):
        if n < 24:
            os.abort()
    """
    quick = ("--", "--disable-plugin-autoload")
    ran = joined.write({"test_a.py": tests}).run(*CPU, "--retries", 0, *quick)
    assert Counter(ran.outcomes().values()) == {"crashed": 24, "passed": 6}


def test_an_abort_at_exit_fails_the_run_and_the_results_are_kept(joined):
    joined.write({"test_a.py": "import atexit, os\ndef test_a(): atexit.register(os.abort)"})
    ran = joined.run(*CPU)
    assert (ran.code, ran.outcomes()) == (1, {"test_a": "passed"})
    assert "SIGABRT" in ran.incidents("process_died")[0]["message"]
    assert "SIGABRT" in ran.out


def test_hangs_in_collection_and_at_exit(joined):
    joined.write(
        {
            "test_a.py": "import atexit, time\ndef test_a(): atexit.register(time.sleep, 999)",
            "test_b.py": "import time; time.sleep(999)",
        }
    )
    ran = joined.run(*CPU, "--collect-timeout", 5, "--", "--disable-plugin-autoload")
    assert ran.outcomes() == {"test_a": "passed", "test_b.py": "timeout"}
    assert "test_b.py" in ran.result("test_b.py")["attempts"][0]["log"]
    assert "timed out" in ran.incidents("process_died")[0]["message"]


def test_a_conftest_that_fails_on_one_hardware(joined):
    conftest = "import os; assert os.environ['GPUMATRIX_HARDWARE'] != 'B200', 'no kernel image'"
    joined.write({"conftest.py": conftest, "test_a.py": "def test_a(): pass"})
    ran = joined.run("--hardware", "cpu,B200")
    assert ran.code == 1
    assert ran.outcomes("cpu") == {"test_a": "passed"}
    assert ran.outcomes("B200") == {"conftest.py": "error"}
    assert "no kernel image" in ran.result("conftest.py")["message"]


def test_each_value_of_a_set_runs_once(joined):
    tests = """
    import os, random, time, pytest

    values = [{"size": n} for n in range(12)]
    random.SystemRandom().shuffle(values)  # as a set of objects is, whatever the hash seed

    @pytest.mark.parametrize("cfg", values)
    def test_objects(cfg):
        time.sleep(0.2)
        print(cfg["size"], os.getpid(), file=open(NOTES / "objects", "a"))

    @pytest.mark.parametrize("cfg", {("a",), ("b",), ("c",), ("d",)})
    def test_strings(cfg):
        print(cfg[0], file=open(NOTES / "strings", "a"))

    @pytest.mark.parametrize("noise", [random.SystemRandom().random()], ids=["fixed"])
    def test_random_value(noise):
        pass
    """
    ran = joined.write({"test_a.py": tests}).run("--hardware", "L4")
    assert ran.code == 0
    sizes, processes = zip(*map(str.split, joined.lines("objects")), strict=True)
    assert sorted(map(int, sizes)) == list(range(12))
    assert len(set(processes)) > 1
    assert sorted(joined.lines("strings")) == list("abcd")


def test_ids_that_differ_between_processes_get_a_clear_error(joined):
    tests = """
    import os, uuid, pytest

    def test_ends_the_first_process():
        os._exit(1)

    @pytest.mark.parametrize("token", [uuid.uuid4().hex])
    def test_token(token):
        pass
    """
    ran = joined.write({"test_a.py": tests}).run("--hardware", "B200", "--retries", 0)
    (result,) = (result for result in ran.results if "test_token" in result["test"])
    assert result["outcome"] == "error"
    assert "differs between processes" in result["message"]


def test_running_out_of_memory_on_a_shared_device_is_no_failure(joined):
    tests = """
    import os, time, psutil

    def others():
        pids = {int(note.name) for note in NOTES.iterdir()} - {os.getpid()}
        return list(filter(psutil.pid_exists, pids))

    def meet():
        (NOTES / str(os.getpid())).touch()
        while len(list(NOTES.iterdir())) < 2:
            time.sleep(0.01)

    def test_small():
        meet()
        time.sleep(0.5)

    def test_large():
        meet()
        if others():
            raise MemoryError("CUDA out of memory. Tried to allocate 60 GiB")

    def test_too_large():
        raise MemoryError("CUDA out of memory. Tried to allocate 600 GiB")
    """
    ran = joined.write({"test_a.py": tests}).run("--hardware", "B200", "--workers-per-device", 2)
    expected = {"test_small": "passed", "test_large": "passed", "test_too_large": "failed"}
    assert ran.outcomes() == expected
    assert "shared" in ran.result("test_large")["attempts"][0]["discounted"]


def test_the_polluting_test_is_named(joined):
    tests = """
    import pytest
    state = []

    @pytest.mark.parametrize("n", range(6))
    def test_other(n):
        if n == 2:
            state.append(n)

    def test_victim():
        assert not state
    """
    ran = joined.write({"test_a.py": tests}).run("--hardware", "B200")
    victim = ran.result("test_victim")
    assert (victim["outcome"], victim["polluter"]) == ("flaky", "test_a.py::test_other[2]")
    assert "test_other[2]" in ran.out


def test_a_test_that_another_files_import_breaks_fails_as_in_plain_pytest(joined):
    joined.write(
        {
            "test_a.py": "import os\ndef test_a(): assert 'MODE' not in os.environ",
            "test_b.py": "import os; os.environ['MODE'] = 'fast'",
        }
    )
    assert joined.run("--hardware", "B200").outcomes() == {"test_a": "failed"}


def test_when_everything_skips_the_run_is_incomplete(joined):
    joined.write({"test_a.py": "import pytest\ndef test_a(): pytest.skip('CUDA is not available')"})
    ran = joined.run("--hardware", "B200")
    assert (ran.code, ran.report["verdict"]) == (3, "incomplete")
    assert "CUDA is not available" in ran.incidents("nothing_executed")[0]["message"]
