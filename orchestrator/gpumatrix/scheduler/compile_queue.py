"""Shares the compiling for one target out among nodes, so that each entry is made once.

A node that runs the target's tests is a *user*; any other is a *helper*. Users first say which
entries they lack. An entry's name covers the toolchain, so it is all that nodes must agree on.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from gpumatrix.model.compiling import (
    CompileResult,
    CompileTask,
    Fetch,
    Order,
    Parcel,
    Readiness,
    Specialisation,
    Stop,
    Tasks,
)

_MOST_PARCELS = 32  # on their way at a time
_SPARE_TASKS = 2  # beyond a node's cores, so that none waits for the driver


@dataclass
class _Node:
    name: str
    cores: int
    is_user: bool
    looking: set[int] = field(default_factory=set)
    lacks: dict[int, str] = field(default_factory=dict)  # a user's tasks, with their entries
    awaited: set[int] = field(default_factory=set)
    #: A task and its entry; without a task, the entry is only to be copied.
    todo: deque[tuple[int | None, str]] = field(default_factory=deque)
    busy: dict[int, str] = field(default_factory=dict)
    has_server: bool = False


class CompileQueue:
    """Tell it what happened, then call ``advance`` and send what that returns to the nodes."""

    def __init__(self) -> None:
        self._tasks: dict[int, Specialisation] = {}
        self._nodes: dict[str, _Node] = {}
        self._holders: dict[str, set[str]] = defaultdict(set)
        self._making: dict[str, str] = {}  # an entry, and the node that compiles it
        self._fetching: dict[str, str] = {}  # an entry, and the node that sends it
        self._waiting: dict[str, list[tuple[_Node, int | None]]] = defaultdict(list)
        self._orders: list[tuple[str, Order]] = []
        #: How many entries were "compiled", "copied", or "failed".
        self.tally: Counter[str] = Counter()

    def add_node(self, name: str, cores: int, is_user: bool) -> None:
        self._nodes.setdefault(name, _Node(name, cores, is_user))

    def ask(self, name: str, tasks: Sequence[CompileTask], awaited: Iterable[int]) -> None:
        """A user needs these, in the order of their numbers."""
        if (node := self._nodes.get(name)) is None:
            return
        self._tasks |= {task.number: task.specialisation for task in tasks}
        node.looking |= {task.number for task in tasks}
        node.awaited |= node.looking.intersection(awaited)
        self._give(node, tasks)

    def keep_only(self, numbers: Collection[int]) -> None:
        self._tasks = {number: task for number, task in self._tasks.items() if number in numbers}
        for node in self._nodes.values():
            node.lacks = {number: e for number, e in node.lacks.items() if number in numbers}
            node.awaited &= self._tasks.keys()

    def remove_node(self, name: str) -> None:
        """It is lost, cannot compile, or must be quiet. Others take over what it was at."""
        if (node := self._nodes.pop(name, None)) is None:
            return
        self._stop(node)
        for holders in self._holders.values():
            holders.discard(name)
        for claims in (self._making, self._fetching):
            for entry in [entry for entry, holder in claims.items() if holder == name]:
                del claims[entry]
                self._wake(entry)
        self._after_looking()

    def answered(self, name: str, result: CompileResult) -> None:
        if (node := self._nodes.get(name)) is None:
            return
        number, readiness = result.number, result.readiness
        if number in node.looking:
            self._looked(node, result)
        elif (entry := node.busy.pop(number, None)) is not None:
            if readiness is Readiness.OTHER_TOOLCHAIN and not node.is_user:
                unlike = [n for n in self._nodes.values() if n.lacks.get(number) == entry]
                theirs = {entry for user in unlike for entry in user.lacks.values()}
                node.todo = deque(task for task in node.todo if task[1] not in theirs)
            node.lacks.pop(number, None)
            node.awaited.discard(number)
            if readiness is Readiness.READY:
                self._holders[entry].add(name)
            if self._making.get(entry) == name:
                del self._making[entry]
                self.tally["compiled"] += readiness is Readiness.READY
                self.tally["failed"] += readiness is Readiness.FAILED
                self._wake(entry)

    def received(self, name: str, parcel: Parcel) -> None:
        entry = parcel.entry
        if self._fetching.get(entry) != name:
            return
        del self._fetching[entry]
        if parcel.archive is None:
            self._holders[entry].discard(name)
        else:
            for user in dict.fromkeys(node.name for node, _ in self._waiting[entry]):
                if user in self._nodes:
                    self._orders.append((user, parcel))
                    self._holders[entry].add(user)
                    self.tally["copied"] += 1
        self._wake(entry)

    def used(self, name: str, entries: Iterable[str]) -> None:
        """A test on this node has these entries. The other users get those that are new."""
        for entry in entries if name in self._nodes else ():
            if not self._holders[entry]:
                others = (n for n in self._nodes.values() if n.is_user and n.name != name)
                for node in others:
                    node.todo.appendleft((None, entry))
            self._holders[entry].add(name)

    def awaited_on(self, name: str) -> int:
        return len(self._nodes[name].awaited) if name in self._nodes else 0

    def close(self) -> None:
        for node in self._nodes.values():
            self._stop(node)
        self._nodes.clear()

    def advance(self) -> list[tuple[str, Order]]:
        nodes = sorted(self._nodes.values(), key=lambda node: not node.is_user)
        if not any(node.looking for node in nodes):
            for node in nodes:
                self._give(node, self._next_tasks(node))
            if not any(node.lacks for node in nodes):
                for node in nodes:
                    self._stop(node)
        orders, self._orders = self._orders, []
        return orders

    def _looked(self, node: _Node, result: CompileResult) -> None:
        number, readiness = result.number, result.readiness
        node.looking.remove(number)
        if readiness in (Readiness.READY, Readiness.NO_LAUNCHER):
            self._holders[result.entry].add(node.name)
        if readiness in (Readiness.MISSING, Readiness.NO_LAUNCHER) and number in self._tasks:
            node.lacks[number] = result.entry
            node.todo.append((number, result.entry))
        else:
            node.awaited.discard(number)
            self.tally["failed"] += readiness is Readiness.FAILED
        self._after_looking()

    def _after_looking(self) -> None:
        nodes = self._nodes.values()
        if not any(node.looking for node in nodes):
            lacking = sorted({task for node in nodes for task in node.lacks.items()})
            for helper in (node for node in nodes if not node.is_user):
                helper.todo = deque(lacking)

    def _next_tasks(self, node: _Node) -> list[CompileTask]:
        tasks = []
        while node.todo and len(node.busy) < node.cores + _SPARE_TASKS:
            number, entry = node.todo[0]
            holders = self._holders[entry]
            claimed = entry in self._making or entry in self._fetching
            to_copy = node.is_user and holders and node.name not in holders
            if to_copy and not claimed and len(self._fetching) >= _MOST_PARCELS:
                break
            node.todo.popleft()
            if not self._is_due(node, number, entry):
                continue
            if to_copy or (claimed and node.name not in holders):
                self._waiting[entry].append((node, number))
                if not claimed:
                    self._fetching[entry] = min(holders)
                    self._orders.append((min(holders), Fetch(entry)))
            elif number is not None:
                if not holders:
                    self._making[entry] = node.name
                node.busy[number] = entry
                tasks.append(CompileTask(number, self._tasks[number], entry))
        return tasks

    def _is_due(self, node: _Node, number: int | None, entry: str) -> bool:
        if node.is_user:
            return number is None or number in node.lacks
        lacked = number is not None and any(number in n.lacks for n in self._nodes.values())
        free = not (self._holders[entry] or entry in self._making)
        return lacked and free and number not in node.busy

    def _wake(self, entry: str) -> None:
        for node, number in self._waiting.pop(entry, ()):
            node.todo.appendleft((number, entry))

    def _give(self, node: _Node, tasks: Sequence[CompileTask]) -> None:
        if tasks:
            node.has_server = True
            self._orders.append((node.name, Tasks(tuple(tasks), node.cores)))

    def _stop(self, node: _Node) -> None:
        if node.has_server:
            node.has_server = False
            self._orders.append((node.name, Stop()))
        for entry in node.busy.values():
            if self._making.get(entry) == node.name:
                del self._making[entry]
                self._wake(entry)
        node.busy.clear()
