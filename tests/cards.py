from gpumatrix.model import Device


def card(vendor, name, index, **more):
    """A GPU as its node describes it."""
    return Device(f"box:{index}", "", "box", index, name, vendor=vendor, **more)
