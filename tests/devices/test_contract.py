"""What holds for every vendor, on its stand-in."""

import importlib
import pickle
import random

import pytest

from gpumatrix.devices import discovery
from gpumatrix.devices.discovery import MASK_VARIABLES, VENDORS, discover, health, with_mask
from gpumatrix.matrix import Matrix, hardware


@pytest.fixture(params=VENDORS)
def vendor(request, machine, monkeypatch):
    """These tests are about the vendor's own code, so they spare the process that isolates it."""

    def directly(function, *arguments, without, seconds):
        try:
            return pickle.loads(pickle.dumps(function(*arguments)))
        except Exception as error:
            raise discovery.NoAnswer(str(error)) from error

    monkeypatch.setattr(discovery, "isolated", directly)
    machine.has(**{request.param: [{}, {}, {}, {}]})
    return request.param


def seen(vendor, environ):
    """The numbers of the cards that the vendor's runtime would show a process."""
    if vendor == "nvidia":
        driver = importlib.import_module("nvidia_driver")
        return [list(map(driver.uuid_of, range(4))).index(u) for u in driver.seen_by_cuda(environ)]
    return importlib.import_module(VENDORS[vendor].library).seen_by_runtime(environ)


def test_each_card_is_described_and_known_to_the_catalogue(vendor):
    devices = discover({}, "box")
    assert [(d.id, d.ray_id) for d in devices] == [(f"box:{n}", str(n)) for n in range(4)]
    assert len({device.uuid for device in devices}) == 4
    for device in devices:
        kind = Matrix().identify(device)
        assert (device.vendor, device.arch) == (vendor, kind.arch) and kind.vendor == vendor
        assert kind.name in hardware.CATALOGUE and kind.family and kind.ray_accelerator
        assert device.driver and device.memory > 1 << 35
    assert vendor in hardware.VENDORS


def test_a_library_without_a_card_is_no_problem(vendor, machine):
    machine.has(**{vendor: []})
    assert discovery.search({}) == ([], (), ())


def test_a_mask_shows_exactly_its_cards_whatever_was_set_before(vendor):
    devices, chance = discover({}), random.Random(1)
    for number in (0, 1, 1, 2, 3, 4):
        chosen = sorted(chance.sample(devices, number), key=lambda device: device.index)
        before = dict.fromkeys(chance.sample(MASK_VARIABLES, 3), "1")
        environ = with_mask(before, chosen)
        assert seen(vendor, environ) == [device.index for device in chosen]
        assert discover(environ) == chosen
    assert seen(vendor, discovery.NO_GPU) == []


def test_ray_calls_a_device_by_its_entry_in_the_mask(vendor):
    devices = discover({VENDORS[vendor].masks[0]: "1,3"})
    assert [(device.index, device.ray_id) for device in devices] == [(1, "1"), (3, "3")]


def test_an_entry_that_names_no_card_is_remarked_on(vendor):
    found = discovery.search({VENDORS[vendor].masks[0]: "1,7"})
    assert [device.index for device in found.devices] == [1]
    assert "'7'" in found.remarks[0]


@pytest.mark.parametrize(
    ("card", "told"),
    [
        ({}, "passed"),
        ({"bad": True}, "problems"),
        ({"lost": True}, "problems"),
        ({"counters": "broken"}, "problems"),
        ({"counters": "forbidden"}, "unchecked"),
        ({"counters": "absent"}, "unsupported"),
    ],
)
def test_only_a_check_that_was_made_is_clean(vendor, machine, card, told):
    devices = discover({})
    machine.has(**{vendor: [{}, {}, {}, card]})
    own = health(devices[3], {})
    assert getattr(own, told) and (own.problems != ()) == (told == "problems")
    assert told in ("passed", "problems") or not own.passed
    assert health(devices[0], {}).passed and not health(devices[0], {}).problems


def test_a_card_that_the_driver_no_longer_lists_is_a_problem(vendor, machine):
    last = discover({})[3]
    machine.has(**{vendor: [{}, {}, {}]})
    assert "no longer answers" in health(last, {}).problems[0]


def test_a_lost_card_gives_no_process_another_card(vendor, machine):
    before = discover({})
    machine.has(**{vendor: [{}, {"lost": True}, {}, {}]})
    for device in (*before, *discover({})):
        if not health(device, {}).problems:
            assert seen(vendor, with_mask({}, discovery.still_named([device]))) == [device.index]
    usable = [device.index for device in discover({}) if not health(device, {}).problems]
    assert usable == [0, 2, 3]
