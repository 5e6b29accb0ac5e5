"""Where the vendors differ, on their stand-ins."""

import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gpumatrix.devices import cgroup
from gpumatrix.devices.discovery import discover, health, search, with_mask
from gpumatrix.devices.inventory import take_inventory
from gpumatrix.engine.device_registry import DeviceRegistry
from gpumatrix.engine.pool_state import PoolState
from gpumatrix.matrix import Matrix
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.model import Verdict
from gpumatrix.model.messages import Inspect
from gpumatrix.node.agent.inspection import examine
from gpumatrix.pool.events import NodeUp

SLICED = {"slices": ["1g.10gb", None, "3g.40gb"]}


def kinds(devices, matrix=None):
    return [(matrix or Matrix()).identify(device).name for device in devices]


@pytest.mark.parametrize(
    ("mask", "visible"),
    [
        ("", []),
        ("2,0", [2, 0]),
        ("1,-1,2", [1]),
        ("1,1,2", [1]),
        ("GPU-a3, 0", [3, 0]),
        ("GPU-a", []),
    ],
)
def test_nvidias_mask(machine, mask, visible):
    machine.has(nvidia=[{}] * 4)
    assert [card.index for card in discover({"CUDA_VISIBLE_DEVICES": mask})] == visible


@pytest.mark.parametrize("mask", ["1,2", "GPU-a1,GPU-a2"])
def test_a_card_off_the_bus_is_reported_and_the_next_keep_their_numbers(machine, mask):
    machine.has(nvidia=[{}, {"lost": True}, {}, {}])
    found = search({"CUDA_VISIBLE_DEVICES": mask})
    assert [card.index for card in found.devices] == [2]
    assert found.problems == ("nvidia card 1 is out of use: NVMLError_GpuIsLost: GPU is lost",)


def test_a_card_of_another_job_is_neither_counted_nor_a_problem(machine):
    machine.has(nvidia=[{"forbidden": True}, {}])
    found = search({"CUDA_VISIBLE_DEVICES": "0"})
    assert ([card.index for card in found.devices], found.problems) == ([1], ())
    assert with_mask({}, found.devices)["CUDA_VISIBLE_DEVICES"] == found.devices[0].uuid


@pytest.mark.slow
@pytest.mark.parametrize(("status", "is_bad"), [(999, True), (46, False)])
def test_cudas_unknown_error_is_the_cards_and_a_busy_card_is_unchecked(machine, status, is_bad):
    machine.has(nvidia=[{}], cuda_init=status)
    cards = discover({})
    told = examine(SimpleNamespace(environ=dict(os.environ)), Inspect("box:0"), cards)
    assert f"CUDA error {status}" in (told.problem if is_bad else told.unchecked[0])
    assert bool(told.problem) == is_bad


@pytest.mark.slow
def test_a_failed_row_remapping_is_a_problem(machine):
    machine.has(nvidia=[{"no_spare_rows": True}])
    assert "bad row" in health(discover({})[0], {}).problems[0]


def test_mig_slices_are_devices_of_their_own_kind(machine):
    machine.has(nvidia=[SLICED, {}, {"slices": []}])
    devices, problems, _ = search({}, "box")
    assert kinds(devices) == ["H100-MIG-1g.10gb", "H100-MIG-3g.40gb", "H100"]
    assert [(d.id, d.ray_id) for d in devices] == [
        ("box:0.0", "0"),
        ("box:0.2", "0"),
        ("box:1", "1"),
    ]
    assert (devices[0].memory, devices[0].arch) == (10 << 30, "sm_90")
    assert [with_mask({}, [d])["CUDA_VISIBLE_DEVICES"] for d in devices] == [
        d.uuid for d in devices
    ]
    assert "has no slice" in problems[0]
    declared = "{h100-mig-1g.10gb: {workers: 2}, big: {device_names: [MIG 3g.40gb]}}"
    text = f"version: 1\nhardware: {declared}"
    assert kinds(devices, parse_matrix(text)) == ["h100-mig-1g.10gb", "big", "H100"]


def test_masks_name_slices_as_ray_does(machine):
    machine.has(nvidia=[{}])
    whole = discover({})
    machine.has(nvidia=[SLICED])
    second = discover({})[1]
    for entry in (second.uuid, f"MIG-{whole[0].uuid}/9/0"):
        assert [(d, d.ray_id) for d in discover({"CUDA_VISIBLE_DEVICES": entry})] == [
            (second, entry)
        ]


@pytest.mark.slow
@pytest.mark.parametrize("rocm", ["7.0", "6.3"])
def test_amds_masks_compose_and_take_hips_uuid(machine, rocm):
    machine.has(amd=[{}] * 4, rocm=rocm)
    both = {"ROCR_VISIBLE_DEVICES": "GPU-B155555555555555,GPU-b3", "HIP_VISIBLE_DEVICES": "1"}
    assert [(card.index, card.uuid[:2], card.ray_id) for card in discover(both)] == [(3, "03", "1")]


@pytest.mark.slow
def test_amds_products_go_by_their_device_ids_and_partitions_by_their_mode(machine):
    cards = [
        {"name": "Aqua Vanjaram [Instinct MI300X VF]", "device_id": "0x74b5"},
        {"name": "AMD Radeon Graphics", "arch": "gfxffffffffffffffff"},
        {"name": "AMD Instinct MI300X", "device_id": "0x74a5"},
        {"name": "Radeon RX 7900 XTX", "device_id": "0x744c", "arch": "gfx1100"},
        {"partitions": 2, "own_uuids": True},
        {"partitions": 8, "bad": True},
    ]
    machine.has(amd=cards)
    devices = discover({})
    assert kinds(devices[:4]) == ["MI300", "MI300", "MI325X", "Radeon-RX-7900-XTX"]
    assert kinds(devices[4:]) == ["MI300-DPX"] * 2 + ["MI300-CPX"] * 8
    assert {device.arch for device in devices} == {"gfx942", "gfx1100"}
    assert len({device.uuid for device in devices}) == 14  # so each has a lease of its own
    assert health(devices[-1], {}).problems  # only the first partition has the counters


@pytest.mark.slow
def test_eight_bad_amd_cards_that_are_checked_at_once_are_all_found(machine):
    machine.has(amd=[{"bad": True, "seconds": n / 100, "counters": "busy"} for n in range(8)])
    with ThreadPoolExecutor(8) as threads:
        told = list(threads.map(lambda device: health(device, {}).problems, discover({})))
    assert told == [("it has had 2 uncorrected ECC errors",)] * 8


@pytest.mark.slow
def test_a_library_that_hangs_is_a_problem(machine):
    machine.has(amd=[{"seconds": 600}])
    assert "no answer" in health(discover({})[0], {}, seconds=0.05).problems[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"amd": [{}], "amd_mismatch": "layout"}, "killed by SIGSEGV"),
        ({"amd": [{}], "amd_mismatch": "symbol"}, "undefined symbol"),
        ({"nvidia": [{}], "nvidia_init": 18}, "version mismatch"),
        ({"amd": [], "amd_mismatch": "no ROCm"}, None),
    ],
)
def test_a_broken_library_spares_the_agent_and_lets_no_run_pass_on_cpu(machine, state, cause):
    machine.has(**state)
    inventory = take_inventory("box", {})
    assert [device.hardware for device in inventory.devices] == ["cpu"]
    pool = PoolState(DeviceRegistry(Matrix(), None))
    pool.registry.add(NodeUp("box", inventory, print))
    for named, effect in ((False, Verdict.INCOMPLETE), (True, Verdict.PASS)):
        told = [(cause in one.message, one.effect) for one in pool.troubles(named)]
        assert told == ([(True, effect)] if cause else [])


@pytest.mark.slow
def test_intels_tiles_are_devices_unless_the_owner_joins_them(machine):
    max_1550 = {"name": "Intel(R) Data Center GPU Max 1550", "device_id": 0x0BD5, "tiles": 2}
    machine.has(intel=[max_1550, max_1550, {"name": "Intel(R) UHD Graphics", "integrated": 1}])
    tiles = discover({"ZE_AFFINITY_MASK": "3,1,2", "ONEAPI_DEVICE_SELECTOR": "level_zero:0,2"})
    assert [(tile.index, tile.ray_id, tile.memory >> 30) for tile in tiles] == [
        (1, "1", 48),
        (3, "3", 48),
    ]
    cards = discover({"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"})
    assert (kinds(cards), cards[1].index, cards[1].memory >> 30) == (["Max-1550"] * 2, 1, 96)


def test_rules_know_intel():
    when = "{vendor: intel, arch: PVC, family: xe-hpc}"
    rule = f"{{id: r, tests: '*', when: {when}, expect: skip, reason: r}}"
    matrix = parse_matrix(f"{{version: 1, rules: [{rule}]}}")
    facts = matrix.hardware["Max-1100"].facts()
    assert all(
        matrix.rules[0].when.admits(k, getattr(facts, k)) for k in ("vendor", "arch", "family")
    )
    assert not matrix.rules[0].when.admits("vendor", "amd")


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/\n", {"memory.max": "1073741824", "cpu.max": "50000 100000"}),
        (
            "0::/job/step\n",
            {
                "job/memory.max": "1073741824",
                "job/step/memory.max": "max",
                "job/cpu.max": "100000 100000",
                "job/step/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n",
            {
                "memory/memory.limit_in_bytes": "1073741824",
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["container", "batch-job", "version-1"],
)
def test_a_node_has_the_memory_and_the_cores_of_its_cgroup(tmp_path, monkeypatch, groups, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    assert cgroup.cores(tmp_path) == 64 and cgroup.memory(tmp_path) > 1 << 30
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **named}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (cgroup.memory(tmp_path), cgroup.cores(tmp_path)) == (1 << 30, 1)


def test_workers_are_counted_from_that_memory(machine, monkeypatch):
    machine.has(nvidia=[{}])
    monkeypatch.setattr(cgroup, "cores", lambda: 64)
    monkeypatch.setattr(cgroup, "memory", lambda: 6 << 30)
    node = NodeUp("box", take_inventory("box", {}), print)
    assert [device.workers for device in DeviceRegistry(Matrix(), None).add(node)] == [3]


BLIND_TORCH = """
from types import SimpleNamespace as S
__version__, version = "2.11.0+cpu", S(cuda=None, hip=None)
cuda = S(is_available=lambda: False, is_initialized=lambda: False)
"""
TESTS = """
import os, pytest, amdsmi, nvidia_driver

def test_mask(hardware):
    if hardware == "MI300":
        assert amdsmi.seen_by_runtime(os.environ) == [1]
    else:
        own = {"L4": (0,), "H100-MIG-1g.10gb": (2, 0), "H100": (4,)}[hardware]
        assert nvidia_driver.seen_by_cuda(os.environ) == [nvidia_driver.uuid_of(*own)]
        assert amdsmi.seen_by_runtime(os.environ) == []

def test_kernel(hardware):
    if hardware == "L4":
        import torch
        pytest.skip("no GPU")
"""


def test_a_run_on_a_node_with_all_sorts_of_cards(project, machine):
    """Each test sees its own card. Those that are bad or lost, and a blind torch, are named."""
    l4 = {"name": "NVIDIA L4", "sm": 89, "counters": "forbidden"}
    nvidia = [l4, {"lost": True}, {"slices": ["1g.10gb"]}, {"bad": True}, {}]
    machine.has(nvidia=nvidia, amd=[{}, {}])
    (project.notes / "torch.py").write_text(BLIND_TORCH)
    project.env |= machine.environment | {"ROCR_VISIBLE_DEVICES": "1"}
    project.env["PYTHONPATH"] += f":{project.notes}"
    ran = project.write({"test_a.py": TESTS}).run("--workers-per-device", 1)
    masks = [r for r in ran.results if r["test"].endswith("test_mask")]
    assert {r["hardware"]: r["outcome"] for r in masks} == dict.fromkeys(
        ["L4", "H100", "H100-MIG-1g.10gb", "MI300"], "passed"
    )
    assert ran.result("test_mask", "L4")["versions"]["driver"] == "580.1"
    lost, bad = (incident["message"] for incident in ran.incidents("bad_card"))
    assert "GPU is lost" in lost and "2 uncorrected ECC errors" in bad
    assert any("not possible to check ECC" in one["message"] for one in ran.incidents("note"))
    assert "built without GPU support" in ran.incidents("invisible_device")[0]["message"]
    assert ran.code == 3
