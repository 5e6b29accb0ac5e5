"""A stand-in for pyzes 0.1: functions fill in ctypes structures, and return a status."""

import ctypes
from ctypes import Structure, c_char, c_int32, c_ubyte, c_uint32, c_uint64, c_void_p

from stand_in_machine import cards

ZE_RESULT_SUCCESS = 0
ZE_RESULT_ERROR_DEVICE_LOST = 0x70000001
ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS = 0x70010000
ZE_RESULT_ERROR_UNINITIALIZED = 0x78000001
ZE_RESULT_ERROR_UNSUPPORTED_FEATURE = 0x78000003
ZE_RESULT_ERROR_UNKNOWN = 0x7FFFFFFE
ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES, ZES_STRUCTURE_TYPE_DEVICE_EXT_PROPERTIES = 0x1, 0x2D
ZES_STRUCTURE_TYPE_MEM_PROPERTIES, ZES_STRUCTURE_TYPE_MEM_STATE = 0xB, 0x1E

zes_driver_handle_t = zes_device_handle_t = zes_mem_handle_t = c_void_p


def _structure(**fields):
    head = [("stype", c_int32), ("pNext", c_void_p)]
    return type("Structure", (Structure,), {"_fields_": [*head, *fields.items()]})


zes_device_properties_t = _structure(
    core=_structure(deviceId=c_uint32, uuid=_structure(id=c_ubyte * 16), name=c_char * 256),
    numSubdevices=c_uint32,
    modelName=c_char * 64,
    driverVersion=c_char * 64,
)
zes_device_ext_properties_t = _structure(flags=c_uint32)
zes_mem_properties_t = _structure(onSubdevice=c_ubyte, subdeviceId=c_uint32)
zes_mem_state_t = _structure(health=c_int32, size=c_uint64)


def _list(values, number, handles):
    number._obj.value = len(values)
    if handles is not None:
        handles[:] = values
    return 0


def zesInit(flags):
    return 0 if cards("intel") else ZE_RESULT_ERROR_UNINITIALIZED


def zesDriverGet(number, handles):
    return _list([1], number, handles)


def zesDeviceGet(driver, number, handles):
    return _list([card["number"] + 1 for card in cards("intel")], number, handles)


def zesDeviceGetProperties(handle, reference):
    card, properties = cards("intel")[handle - 1], reference._obj
    properties.core.name = card.get("name", "Intel(R) Data Center GPU Max 1100").encode()
    properties.core.deviceId = card.get("device_id", 0x0BDA)
    properties.core.uuid.id[0] = 0xC0 + handle
    properties.numSubdevices, properties.driverVersion = card.get("tiles", 0), b"1.6.33578"
    more = ctypes.cast(properties.pNext, ctypes.POINTER(zes_device_ext_properties_t))
    more.contents.flags = card.get("integrated", 0)
    return 0


def zesDeviceEnumMemoryModules(handle, number, handles):
    tiles = range(cards("intel")[handle - 1].get("tiles", 1))
    return _list([handle << 4 | tile for tile in tiles], number, handles)


def zesMemoryGetProperties(module, reference):
    reference._obj.onSubdevice = "tiles" in cards("intel")[(module >> 4) - 1]
    reference._obj.subdeviceId = module & 15
    return 0


def zesMemoryGetState(module, reference):
    card = cards("intel")[(module >> 4) - 1]
    if card.get("lost"):
        return ZE_RESULT_ERROR_DEVICE_LOST
    reference._obj.size = 48 << 30
    reference._obj.health = 0 if card.get("counters") == "absent" else 3 if card.get("bad") else 1
    refusals = {
        "forbidden": ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS,
        "broken": ZE_RESULT_ERROR_UNKNOWN,
    }
    return refusals.get(card.get("counters"), 0)


def seen_by_runtime(environ):
    """The numbers of the tiles that a process sees. An empty mask is no mask."""
    every = range(sum(card.get("tiles", 1) for card in cards("intel")))
    mask = environ.get("ZE_AFFINITY_MASK")
    return [n for n in every if not mask or str(n) in mask.split(",")]
