"""``gpumatrix pool --doctor`` on simulated machines."""

import fcntl
import json
import os

import pytest

from gpumatrix import cli
from gpumatrix.devices.discovery import discover
from gpumatrix.node.agent.leases import Lease, Rank

pytestmark = pytest.mark.slow

# As much of torch as the doctor uses. Its GPU computes in integers, and is wrong on the card 1.
TORCH = """
import os, types, numpy, nvidia_driver

class Tensor(numpy.ndarray):
    float = cpu = lambda self: self
    def to(self, kind):
        if "LEAK" in os.environ:
            raise RuntimeError(f"{os.environ['MY_TOKEN']} {os.environ['HOME']}/lib /data/ada/x")
        return self + (os.environ["CUDA_VISIBLE_DEVICES"] == "1")

__version__, equal = "2.11", numpy.array_equal
arange = lambda size: numpy.arange(size).view(Tensor)
cuda = types.SimpleNamespace(device_count=lambda: len(nvidia_driver.seen_by_cuda(os.environ)))
"""


@pytest.fixture
def doctor(machine, tmp_path, monkeypatch, capsys):
    (tmp_path / "torch.py").write_text(TORCH)
    machine.environment["PYTHONPATH"] += f":{tmp_path}"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.freeze", lambda: None)

    def run(*more):
        with pytest.raises(SystemExit) as end:
            cli.main(["pool", "--doctor", *more])
        lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
        return end.value.code, lines

    return run


def starting(lines, word):
    return [line for line in lines if line.startswith(word)]


def test_a_sound_node_passes_and_a_leased_card_is_left_alone(doctor, machine, tmp_path):
    machine.has(nvidia=[{}, {}])
    lease = Lease(machine.leases, discover({})[1].uuid, Rank(0, 0))
    assert lease.try_to_take()
    code, lines = doctor("--json", "report.json")
    lease.release()
    assert (code, lines[-1]) == (0, "0 problems, 1 warning"), lines
    assert starting(lines, "warning") == ["warning gpu:1 no kernel was run: a run has leased it"]
    assert "ok gpu:0 torch 2.11 multiplied two matrices correctly" in lines
    assert starting(lines, "ok gpu:0 a kernel ran") and starting(lines, "ok locks")
    assert len(json.loads((tmp_path / "report.json").read_text())["checks"]) == len(lines) - 2


def test_each_problem_is_named(doctor, machine, monkeypatch):
    machine.has(nvidia=[{}, {"bad": True}])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,5")
    monkeypatch.setenv("TRITON_CACHE_DIR", os.devnull + "/cache")
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)  # as on a mount without locks
    code, lines = doctor()
    causes = [
        "'5' names no",
        "2 uncorrected",
        "came back wrong",
        *["locks do not"] * 2,
        "directory",
    ]
    problems = starting(lines, "PROBLEM")
    assert (code, len(problems)) == (1, len(causes)), lines
    assert all(cause in line for cause, line in zip(causes, problems, strict=True)), problems


def test_the_report_holds_nothing_private(doctor, machine, monkeypatch):
    machine.has(nvidia=[{}])
    uuid = discover({})[0].uuid
    private = {"MY_TOKEN": "hf_0123456789", "HOME": "/home/ada", "USER": "ada"}
    for name, value in {**private, "CUDA_VISIBLE_DEVICES": uuid, "LEAK": "1"}.items():
        monkeypatch.setenv(name, value)
    code, lines = doctor()
    assert code == 1 and starting(lines, "PROBLEM")[0].endswith("${MY_TOKEN} ~/lib /data/USER/x")
    assert "ok masks CUDA_VISIBLE_DEVICES=GPU-a0000000..." in lines
    assert not any(text in line for line in lines for text in (*private.values(), uuid))
