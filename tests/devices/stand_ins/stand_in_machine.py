"""The simulated machine behind all stand-ins: a JSON file that a test may change at any time."""

import json
import os


def machine():
    path = os.environ.get("STAND_IN_MACHINE")
    if not path:
        return {}
    with open(path) as file:
        return json.load(file)


def cards(vendor):
    """Each has its ``number`` on the bus."""
    return [{**card, "number": n} for n, card in enumerate(machine().get(vendor, []))]
