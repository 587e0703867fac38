"""A stateful property test: processes start, report, kill, resume, retrain, forget and restore runs at random.

After each operation the directory must hold every attempt whole, and show the results that a model of it expects.
"""

import json
import math
import random
import subprocess
import sys
from dataclasses import dataclass

import pytest
from support.sweeps import clear_store_cache

from cutoff import Sweep

EPOCHS = 6
ASYMPTOTES = {"a": 0.3, "b": 0.9, "c": 0.5, "d": 0.88, "e": 0.7}
WORKER_SCRIPT = f"""
import json, sys, warnings, cutoff
warnings.simplefilter("ignore")
sweep = cutoff.Sweep(sys.argv[1], mode="max", max_epochs={EPOCHS}, verbose=False)
for line in sys.stdin:
    action, *arguments = json.loads(line)
    result = None
    if action == "open":
        run = sweep.run(*arguments)
        result = bool(run.decision)
    elif action == "report":
        run.report(*arguments)
        result = run.state
    elif action == "forget":
        sweep.forget(*arguments)
    elif action == "restore":
        sweep.restore(arguments[0], attempt=arguments[1])
    else:
        run.close(aborted=action == "raise")
    print(json.dumps(result), flush=True)
"""


@dataclass(eq=False)
class Attempt:
    name: str
    number: int
    asymptote: float
    values: list[float]
    state: str = "running"
    is_killed: bool = False
    is_forgotten: bool = False

    @property
    def is_peer(self):
        return not (self.is_killed or self.is_forgotten or self.state in ("aborted", "diverged"))


class Model:
    """`chains` has the attempts of each run that follow one another, without those that a restore has withdrawn."""

    def __init__(self):
        self.attempts = {}
        self.chains = {}

    def add_attempt(self, name, asymptote, values):
        attempts = self.attempts.setdefault(name, [])
        attempts.append(Attempt(name, len(attempts) + 1, asymptote, values))
        self.chains.setdefault(name, []).append(attempts[-1])
        return attempts[-1]

    def list_results(self):
        """Return each run's last attempt, and the finished one before it that no later one has properly ended."""
        results = []
        for chain in self.chains.values():
            ended = [attempt for attempt in chain if attempt.state in ("finished", "cut")]
            results += {chain[-1], *(attempt for attempt in ended[-1:] if attempt.state == "finished")}
        return [attempt for attempt in results if attempt.is_peer]


class Worker:
    def __init__(self, directory):
        self._command = [sys.executable, "-c", WORKER_SCRIPT, directory]
        self.start_process()

    def start_process(self):
        self.process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.attempt = None

    def send_action(self, *action):
        print(json.dumps(action), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def kill_process(self):
        with self.process:
            self.process.kill()


def report_epoch(worker, model, has_diverged=False):
    attempt = worker.attempt
    epoch = len(attempt.values) + 1
    attempt.values.append(math.nan if has_diverged else attempt.asymptote * (1 - 0.4**epoch))
    better = [other for other in model.list_results() if other.name != attempt.name]
    attempt.state = worker.send_action("report", epoch, attempt.values[-1])
    if attempt.state == "cut":
        assert any(max(other.values) > max(attempt.values) for other in better)
    if attempt.state != "running":
        worker.send_action("close")
        worker.attempt = None


def start_attempt(worker, name, model, rng):
    is_stopped = worker.send_action("open", name)
    last = model.chains[name][-1] if name in model.chains else None
    can_resume = last and not (is_stopped or last.is_forgotten or last.state in ("finished", "diverged"))
    if can_resume and rng.random() < 0.7:
        worker.attempt = model.add_attempt(name, last.asymptote, list(last.values))
    else:
        worker.attempt = model.add_attempt(name, ASYMPTOTES[name] * rng.choice([1, 1, 0.8]), [])
    report_epoch(worker, model)


def change_exclusions(worker, name, model, rng):
    chain = model.chains[name]
    if rng.random() < 0.4:
        worker.send_action("forget", name)
        for attempt in chain:
            attempt.is_forgotten = True
    elif chain[-1].is_forgotten:
        worker.send_action("restore", name, None)
        for attempt in chain:
            attempt.is_forgotten = False
    else:
        attempt = rng.choice(model.attempts[name])
        worker.send_action("restore", name, attempt.number)
        attempt.is_forgotten = False
        model.chains[name] = [attempt]


def apply_random_operation(worker, idle_names, model, rng):
    """Return the name of the run whose result the operation may lower, with a cause that the directory records."""
    sample = rng.random()
    attempt = worker.attempt
    if attempt is None:
        name = rng.choice(idle_names)
        if name in model.chains and sample < 0.3:
            change_exclusions(worker, name, model, rng)
            return name
        was_finished = name in model.chains and model.chains[name][-1].state == "finished"
        start_attempt(worker, name, model, rng)
        return None if was_finished and worker.attempt else name
    if sample < 0.03:
        worker.kill_process()
        worker.start_process()
        attempt.is_killed = True
    elif sample < 0.1:
        worker.send_action("raise")
        worker.attempt = None
        attempt.state = "aborted"
    else:
        report_epoch(worker, model, has_diverged=sample < 0.13)
    return None if worker.attempt else attempt.name


def assert_matches_model(sweep, model):
    for name, attempts in model.attempts.items():
        actual = [(run.attempt, run.state, str(run.curve.values.tolist())) for run in sweep.list_attempts(name)]
        assert actual == [(attempt.number, attempt.state, str(attempt.values)) for attempt in attempts]
    expected = {}
    for attempt in model.list_results():
        expected[attempt.name] = max(expected.get(attempt.name, 0), *attempt.values)
    assert {run.name: run.best_value for run in reversed(sweep.ranking) if run.out is None} == expected
    assert not expected or sweep.best.best_value == max(expected.values())


@pytest.mark.parametrize("seed", range(3))
def test_no_result_is_lost_and_best_worsens_only_for_a_cause(seed, tmp_path):
    rng = random.Random(seed)
    reader = Sweep(tmp_path, mode="max", max_epochs=EPOCHS)
    workers = [Worker(tmp_path) for _ in range(3)]
    model = Model()
    file_contents = {}
    try:
        for step_index in range(250):
            best = reader.best
            busy_names = {worker.attempt.name for worker in workers if worker.attempt}
            changed_name = apply_random_operation(
                rng.choice(workers), sorted(ASYMPTOTES.keys() - busy_names), model, rng
            )
            assert_matches_model(reader, model)
            if best is not None and best.out is None and best.name != changed_name:
                assert reader.best.best_value >= best.best_value
            if step_index % 10 == 0:
                clear_store_cache()
                assert_matches_model(Sweep(tmp_path), model)
                assert all(path.read_bytes().startswith(content) for path, content in file_contents.items())
                file_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    finally:
        for worker in workers:
            worker.kill_process()
