"""A pool with a simulated clock, which answers the real scheduler as agents would."""

import heapq
import itertools
import random
from collections import Counter, deque
from dataclasses import dataclass, field

from gpumatrix.model import BAD_OUTCOMES, DEFAULT_VARIANT, Device, Facts, Incident, Outcome, Target
from gpumatrix.model import messages as m
from gpumatrix.scheduler import state
from gpumatrix.scheduler.scheduler import Scheduler

DEATHS = {"crash": m.End.CRASHED, "hang": m.End.TIMEOUT}


@dataclass(slots=True)
class Fake:
    """A test and its true nature."""

    planned: m.Planned
    seconds: float = 0.1
    nature: str = "pass"  # fail, crash, hang, fault, flaky, hungry, victim
    polluter: str | None = None
    message: str = "wrong sum"


def target_of(key):
    suite, hardware = ("s", key) if isinstance(key, str) else key
    return Target(suite, DEFAULT_VARIANT, hardware)


def fake(name, seconds=0.1, nature="pass", polluter=None, **planned):
    return Fake(m.Planned(name, **planned), seconds, nature, polluter)


@dataclass(slots=True)
class Process:
    begin: state.Begin
    queue: deque = field(default_factory=deque)
    ran: set = field(default_factory=set)
    stage: m.Stage = m.Stage.START
    subject: str | None = None
    ending: m.Finished | None = None  # it asks for more during its last test's teardown


class World:
    startup = 0.5
    latency = 0.005

    def __init__(self, tests, limits=None, seed=0, known=False, forms=None):
        """``tests`` by hardware, or by suite and hardware."""
        targets = {target_of(k): v for k, v in tests.items()}
        self.tests = {target: {t.planned.id: t for t in fakes} for target, fakes in targets.items()}
        self.random, self.known = random.Random(seed), known
        self.scheduler = Scheduler(limits or state.Limits(), self)
        self.forms = forms or {}
        for target in self.tests:
            exclusive = target.suite == "benchmarks"
            self.scheduler.add_target(target, exclusive, form=self.forms.get(target))
        self.now = 0.0
        self.devices, self.processes, self.tickets = {}, {}, {}
        self.on_device = {}
        self.leased, self.taken, self.bad_cards, self.failing_canaries = set(), set(), set(), set()
        self.broken_files, self.rank = {}, None
        self.settled, self.times_settled, self.incidents = {}, Counter(), []
        self.runs, self.begun = Counter(), []
        self.busy_seconds = 0.0
        self._kills = Counter()
        self._agenda, self._order = [], itertools.count()
        self._nodes = itertools.count()

    # The scheduler's policy.

    def select(self, target, collected, facts):
        durations = {name: test.seconds for name, test in self.tests[target].items()}
        return state.Selection(collected.tests, durations if self.known else {}, self.rank)

    def wants_retry(self, test, attempt):
        return attempt.outcome in BAD_OUTCOMES

    # What can happen.

    def add_node(self, hardware, devices=1, slots=1):
        node = f"{hardware}-{next(self._nodes)}"
        for index in range(devices):
            self.devices[f"{node}:{index}"] = node
            self.on_device[f"{node}:{index}"] = {}
            self.scheduler.add_device(Device(f"{node}:{index}", hardware, node, workers=slots))
        return node

    def lose_node(self, node):
        for device in [device for device, home in self.devices.items() if home == node]:
            for worker in list(self.on_device[device]):
                self._remove(worker)
            del self.devices[device]
            self.leased.discard(device)
        self.scheduler.remove_node(node)

    def kill_a_process(self):
        """A test that is killed a third time is taken to be the cause, so none is."""
        fair = [worker for worker, p in self.processes.items() if self._kills[p.subject] < 2]
        if fair:
            worker = self.random.choice(fair)
            self._kills[self.processes[worker].subject] += 1
            self._exit(worker, m.End.KILLED)

    def claim(self, device, seconds):
        """A run of higher priority wants the device, and keeps it for a while."""
        if device in self.leased and device not in self.taken:
            self.taken.add(device)
            self._tell(m.Contested(device, m.Claim.HIGHER))
            self.at(seconds, self._give_back, device)

    def at(self, delay, action, *arguments):
        heapq.heappush(self._agenda, (self.now + delay, next(self._order), action, arguments))

    def run(self):
        next_tick = 0.0
        while True:
            if self.now >= next_tick or not self._agenda:
                next_tick = self.now + 0.2
                for hardware in sorted({target.hardware for target in self.tests}):
                    self.scheduler.drop_unrunnable(hardware)
            outputs = self.scheduler.advance(self.now)
            for output in outputs:
                self._obey(output)
            if self.scheduler.done:
                return self
            assert self._agenda or outputs, "the scheduler waits for nothing"
            assert self.now < 1e6, "the run does not end"
            if self._agenda:
                self.now, _, action, arguments = heapq.heappop(self._agenda)
                action(*arguments)

    def outcomes(self, hardware="gpu"):
        return {
            t: s.outcome for (target, t), s in self.settled.items() if target.hardware == hardware
        }

    def result(self, test, hardware="gpu"):
        return self.settled[target_of(hardware), test]

    # The agents.

    def _tell(self, event):
        self.at(self.latency, lambda: self.scheduler.handle(event, self.now))

    def _obey(self, output):
        match output:
            case state.Settled():
                self.settled[output.target, output.test.id] = output
                self.times_settled[output.target, output.test.id] += 1
            case Incident():
                self.incidents.append(output)
            case m.Acquire(device, ticket):
                self.tickets[device] = ticket
                self._grant(device)
            case m.Release(device):
                assert not self.on_device[device], "released under a running process"
                self.leased.discard(device)
                self.tickets.pop(device, None)
            case m.Inspect(device):
                problem = "its canary failed" if device in self.failing_canaries else None
                self.at(0.3, self._tell, m.Inspected(device, problem))
            case state.Begin():
                self._begin(output)
            case _:
                self.at(self.latency, self._command, output)

    def _grant(self, device):
        if device in self.tickets and device in self.devices and device not in self.taken:
            self.leased.add(device)
            self._tell(m.Leased(device, self.tickets[device]))

    def _give_back(self, device):
        self.taken.discard(device)
        if device in self.leased:
            self._tell(m.Contested(device, m.Claim.NONE))
        else:
            self._grant(device)

    def _begin(self, begin):
        assert len({self.devices[device] for device in begin.devices}) == 1
        process = self.processes[begin.worker] = Process(begin)
        self.begun.append((self.now, begin))
        for device in begin.devices:
            assert device in self.leased, "started on a device that is not ours"
            self.on_device[device][begin.worker] = process
        self.at(self.startup, self._if_alive, begin.worker, self._collect)

    def _if_alive(self, worker, action, *arguments):
        if worker in self.processes:
            action(worker, self.processes[worker], *arguments)

    def _collect(self, worker, process):
        begin = process.begin
        for file, end in self.broken_files.items():
            if file not in begin.skip_files and file in (begin.files or [file]):
                process.stage, process.subject = m.Stage.COLLECT, file
                return self._exit(worker, end)
        process.stage = m.Stage.WAIT
        self._tell(m.Ready(worker, Facts(begin.target.hardware)))

    def _command(self, command):
        worker, process = command.worker, self.processes.get(command.worker)
        if process is None:
            return
        if isinstance(command, m.Kill):
            self._exit(worker, m.End.STOPPED)
        elif isinstance(command, m.Describe):
            self._tell(
                m.Collected(worker, [t.planned for t in self.tests[process.begin.target].values()])
            )
        elif isinstance(command, m.Recall):
            self._tell(m.Returned(worker, len(process.queue)))
            process.queue.clear()
        else:
            assert not process.queue
            process.queue.extend(name for name, _ in command.tests)
            self._go_on(worker, process)

    def _go_on(self, worker, process):
        ending, process.ending = process.ending, None
        if ending:
            self._tell(ending)
        if not process.queue or (ending and ending.outcome is Outcome.FAULTED):
            process.stage, process.subject = m.Stage.EXIT, None
            self.at(0.05, self._if_alive, worker, lambda *_: self._exit(worker, m.End.CLEAN))
            return
        test = self.tests[process.begin.target][process.queue.popleft()]
        process.stage, process.subject = m.Stage.TEST, test.planned.id
        self.runs[test.planned.id] += 1
        self._check_company(process, test)
        self.at(test.seconds, self._if_alive, worker, self._finish, test)

    def _check_company(self, process, test):
        begin = process.begin
        assert len(begin.devices) == test.planned.gpus
        if test.planned.exclusive or test.planned.gpus > 1 or begin.target.suite == "benchmarks":
            assert all(len(self.on_device[d]) == 1 for d in begin.devices), "not alone"

    def _finish(self, worker, process, test):
        self.busy_seconds += test.seconds
        if test.nature in DEATHS:
            return self._exit(worker, DEATHS[test.nature])
        outcome, message = self._outcome(process, test)
        process.ran.add(test.planned.id)
        process.ending = m.Finished(worker, test.planned.id, outcome, test.seconds, 0, message)
        if process.queue:
            self._go_on(worker, process)
        else:
            self._tell(m.BatchWanted(worker))

    def _outcome(self, process, test):
        device = process.begin.devices[0]
        if device in self.bad_cards:
            return Outcome.FAILED, "wrong sum"
        if test.nature == "fault":
            return Outcome.FAULTED, "illegal address"
        if test.nature == "hungry" and len(self.on_device[device]) > 1:
            return Outcome.FAILED, "CUDA out of memory"
        first_time = self.runs[test.planned.id] == 1
        if test.nature == "fail" or (test.nature == "flaky" and first_time):
            return Outcome.FAILED, test.message
        if test.polluter in process.ran:
            return Outcome.FAILED, "polluted"
        return Outcome.PASSED, ""

    def _remove(self, worker):
        process = self.processes.pop(worker)
        for device in process.begin.devices:
            del self.on_device[device][worker]
        return process

    def _exit(self, worker, end):
        process = self._remove(worker)
        self._tell(m.Exited(worker, end, process.stage, process.subject, f"it ended: {end}"))
