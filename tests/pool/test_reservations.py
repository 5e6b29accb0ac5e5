"""Reservations against a node of Ray that hands out its free GPUs by their ids."""

from types import SimpleNamespace

import pytest

from tests.cards import card


@pytest.fixture
def node(monkeypatch):
    import ray

    from gpumatrix.pool import reservations

    free = []

    def start():
        gpu = free.pop(0)
        return SimpleNamespace(id=gpu, gpu=SimpleNamespace(remote=lambda: gpu))

    holder = SimpleNamespace(options=lambda **options: SimpleNamespace(remote=start))
    stand_in = SimpleNamespace(
        remote=lambda kind: holder,
        available_resources=lambda: {"GPU": len(free)},
        wait=lambda asked, timeout: (asked[:1], asked[1:]),
        get=lambda gpu: gpu,
        kill=lambda holder: free.append(holder.id),
        exceptions=ray.exceptions,
    )
    monkeypatch.setattr(reservations, "ray", stand_in)
    monkeypatch.setattr(reservations, "NodeAffinitySchedulingStrategy", lambda *_, soft: None)

    def with_gpus(*ids):
        free.extend(ids)
        return reservations.Reservations("node", len(ids)), free

    return with_gpus


def test_the_slices_of_a_card_hold_rays_one_gpu_together(node):
    reserved, free = node("0", "1")
    first, second = (card("nvidia", "slice", n, ray_id="0") for n in (5, 6))
    assert (reserved.reserve([first]), reserved.reserve([second])) == ({first.id}, {second.id})
    reserved.free(first.id)
    assert free == ["1"]
    reserved.free(second.id)
    assert sorted(free) == ["0", "1"]


def test_a_device_that_ray_does_not_know_is_not_waited_for(node):
    """Ray counts cards, so of a mask with two slices of one card it keeps the first."""
    reserved, free = node("MIG-a")
    slices = [card("nvidia", "slice", n, ray_id=f"MIG-{name}") for n, name in enumerate("ab")]
    taken = free.pop()
    assert reserved.reserve(slices) == set()  # another job's GPU may be either
    free.append(taken)
    assert (reserved.reserve(slices), free) == ({"box:0", "box:1"}, [])
