"""Seeded projects whose functions call and cache each other at random.

Each function is changed in turn. Whatever test would then get another value must be selected.
"""

import random

import pytest

from tests.reuse.recording import RecordedTree

FUNCTIONS, TESTS, PROJECTS = 24, 30, 4
FORMS = {
    "plain": "def {f}(x):\n    return {value}\n",
    "wrapped": "@passed_on\ndef {f}(x):\n    return {value}\n",
    "decorator": "@functools.cache\ndef {f}(x):\n    return {value}\n",
    "own decorator": "@remembered\ndef {f}(x):\n    return {value}\n",
    "holder": "def raw_{f}(x):\n    return {value}\n{f} = functools.lru_cache(9)(raw_{f})\n",
    "global": (
        "KNOWN_{f} = {{}}\ndef {f}(x):\n    if x not in KNOWN_{f}:\n"
        "        KNOWN_{f}[x] = {value}\n    return KNOWN_{f}[x]\n"
    ),
    "default": (
        "def {f}(x, known={{}}):\n    if x not in known:\n"
        "        known[x] = {value}\n    return known[x]\n"
    ),
    "object": (
        "class Of_{f}:\n    def __init__(self):\n        self.of_{f} = {{}}\n"
        "    def __call__(self, x):\n        if x not in self.of_{f}:\n"
        "            self.of_{f}[x] = {value}\n        return self.of_{f}[x]\n{f} = Of_{f}()\n"
    ),
}
HEAD = """import functools
def passed_on(function):
    return lambda x: function(x)
def remembered(function):
    known = {}
    def wrapper(x):
        if x not in known:
            known[x] = function(x)
        return known[x]
    return wrapper
"""


def generate(seed):
    """A module, and the call that each test makes. The first project has no cache."""
    draw, parts = random.Random(seed), [HEAD]
    forms = ["plain", "wrapped"] * 3 + [*FORMS] * bool(seed)
    for number in range(FUNCTIONS):
        value = str(1000 + number)
        for _ in range(draw.choice([0, 1, 1, 2]) if number else 0):
            one, other = (f"f{seed}_{draw.randrange(number)}" for _ in range(2))
            value += f" + ({one}(x) if x % 2 else {other}(x + {draw.randrange(2)}))"
        parts.append(FORMS[draw.choice(forms)].format(f=f"f{seed}_{number}", value=value))
    calls = [f"f{seed}_{draw.randrange(FUNCTIONS)}({draw.randrange(3)})" for _ in range(TESTS)]
    return "".join(parts), calls


def values(module, calls):
    namespace = {}
    exec(module, namespace)
    return [eval(call, namespace) for call in calls]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    files = {}
    for seed in range(PROJECTS):
        module, calls = generate(seed)
        tests = (f"def test_{seed}_{n}(): m{seed}.{call}\n" for n, call in enumerate(calls))
        files |= {f"m{seed}.py": module, f"test_{seed}.py": f"import m{seed}\n{''.join(tests)}"}
    return RecordedTree(tmp_path_factory.mktemp("tree"), files)


@pytest.mark.parametrize("seed", range(PROJECTS))
def test_every_test_whose_value_changes_is_selected(tree, seed):
    module, calls = generate(seed)
    before, reached = values(module, calls), 0
    for number in range(FUNCTIONS):
        change = (str(1000 + number), "5000")
        after = values(module.replace(*change), calls)
        differing = {f"{seed}_{n}" for n in range(TESTS) if before[n] != after[n]}
        selection = tree.select({f"m{seed}.py": change})
        selected = tree.names(selection)
        assert selected != "all", selection.everything
        assert differing <= selected if seed else differing == selected, selection.tests
        reached += len(differing)
    assert reached > TESTS
