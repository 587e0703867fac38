"""Each end of a run records its cause, and a writer and its readers agree on it."""

import json
import math
import pickle
import pickletools
import signal
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from cutoff import ACT, Needs, Outpaced, Plateau, Rule, Run, RunState, StopCause, Sweep, Target, Threshold, Verdict
from cutoff.errors import MissingParameterError
from cutoff.migrations.policies import parse_policy
from cutoff.state import TRANSITIONS
from cutoff.sweep.store import get_cached_store

pytestmark = pytest.mark.filterwarnings("ignore:The value .* is far better")


@dataclass(frozen=True)
class BelowBaseline(Rule):
    """A user's rule that compares runs, and leaves `Verdict.peers` at 0."""

    margin: float = 0.5
    needs = Needs(peers=True)

    def judge(self, progress):
        baseline = progress.peers.bar()
        return Verdict(baseline is not None and progress.score < baseline.score - self.margin, reason="below")


def make_curve(limit):
    return (limit * (1 - np.exp(-np.arange(1, 21) / 3))).tolist()


def open_sweep(directory, **options):
    get_cached_store.cache_clear()
    return Sweep(directory, mode="max", max_epochs=20, verbose=False, **options)


def add_leaders(sweep):
    for index in range(8):
        sweep.add(f"leader-{index}", range(1, 21), make_curve(0.9 + index / 1000))
    return sweep


def train_run(run, values):
    with run:
        any(run.report(epoch, value) for epoch, value in enumerate(values, 1))
    return run


@pytest.mark.parametrize(
    ("rule", "values", "state", "cause"),
    [
        (None, make_curve(0.99), "finished", "max_epochs"),
        (None, [0.99], "finished", "closed"),
        (Target(0.95), [0.99], "finished", "target"),
        (Plateau(1), [0.99, 0.98], "cut", "rule"),
        (Threshold(lambda epoch: 1.0, "target"), [0.99], "cut", "rule"),
        (None, [0.1] * 20, "cut", "comparison"),
        (Outpaced() & Plateau(3), [0.1] * 20, "cut", "comparison"),
        (BelowBaseline(), [0.1] * 20, "cut", "comparison"),
        (None, [0.99, math.nan], "diverged", "divergence"),
        (None, [], "aborted", "error"),
    ],
)
def test_cause_is_recorded(rule, values, state, cause, tmp_path):
    run = train_run(add_leaders(open_sweep(tmp_path)).run("run", rule=rule), values)
    summary = open_sweep(tmp_path).runs[-1]
    assert (run.state, summary.state, summary.cause) == (state, state, cause)


@pytest.mark.parametrize(("code", "state"), [(0, "finished"), (None, "finished"), (1, "aborted"), ("error", "aborted")])
def test_exit_status_decides_how_a_run_ends(code, state):
    with pytest.raises(SystemExit), Run(mode="max", max_epochs=20) as run:
        run.report(1, 0.5)
        sys.exit(code)
    assert run.state == state


def test_exit_from_a_signal_handler_aborts_the_run():
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        with pytest.raises(SystemExit), Run(mode="max", max_epochs=20) as run:
            run.report(1, 0.5)
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert run.state == "aborted"


def test_every_state_and_cause_has_a_transition_and_none_leads_back():
    assert {cause for _, cause in TRANSITIONS} == set(StopCause)
    assert set(TRANSITIONS.values()) == set(RunState) - {RunState.RUNNING}


def test_reader_sees_a_restart_after_a_loaded_state(tmp_path):
    state = train_run(add_leaders(open_sweep(tmp_path)).run("run"), [0.1] * 20).state_dict()
    run = open_sweep(tmp_path).run("run")
    run.load_state_dict(state)
    run.report(1, 0.99)
    summary = open_sweep(tmp_path).runs[-1]
    assert (summary.state, summary.decision, summary.curve.values.tolist()) == ("running", None, [0.99])


@pytest.mark.parametrize("rule", [BelowBaseline(), BelowBaseline() | Plateau(30)])
def test_cut_by_a_custom_comparison_survives_a_resume_and_sets_no_baseline(rule, tmp_path):
    sweep = add_leaders(open_sweep(tmp_path, rule=rule))
    cut = train_run(sweep.run("poor"), [0.3] * 20).decision
    assert open_sweep(tmp_path, rule=rule).run("poor").decision == cut
    assert open_sweep(tmp_path).worth_resuming == []
    sweep.forget(*(f"leader-{index}" for index in range(8)))
    assert [run.name for run in open_sweep(tmp_path).worth_resuming] == ["poor"]
    assert train_run(sweep.run("poorer"), [-1.0] * 20).state == "finished"


def test_stop_by_its_own_curve_survives_a_resume_with_patience_beside_a_custom_comparison(tmp_path):
    options = {"rule": BelowBaseline() | Plateau(2), "patience": 2}
    cut = train_run(open_sweep(tmp_path, **options).run("run"), [0.9] * 20).decision
    assert open_sweep(tmp_path, **options).run("run").decision == cut


def test_worth_resuming_does_not_depend_on_the_options_of_the_reader(tmp_path):
    random = np.random.default_rng(0)
    writer = open_sweep(tmp_path, strictness="aggressive")
    for _ in range(60):
        train_run(writer.run(), make_curve(random.uniform(0.7, 0.9)) + random.normal(0, 0.02, 20))
    expected = [run.name for run in writer.worth_resuming]
    for strictness in "careful", "balanced":
        assert [run.name for run in open_sweep(tmp_path, strictness=strictness).worth_resuming] == expected


def test_run_and_sweep_agree_on_the_best_epoch_despite_an_outlier():
    sweep = Sweep(monitor="val_accuracy", max_epochs=20)
    values = make_curve(0.7)
    values[12] = 9.0
    with sweep.run() as run:
        for epoch, value in enumerate(values, 1):
            run.report(epoch, value, checkpoint=f"s3://bucket/{epoch}")
    for result in run, sweep.best:
        assert (result.best_epoch, result.best_value, result.checkpoint) == (20, values[-1], "s3://bucket/20")


def test_failed_repeat_does_not_rank_a_configuration_that_has_no_other_value():
    sweep = Sweep(mode="max", max_epochs=20, repeats=2)
    sweep.add("failed", [1], [0.9], state="aborted", repeat=0)
    runs = [sweep.run("failed", repeat=1), sweep.run("alive", repeat=0)]
    runs[1].report(1, 0.5)
    assert sweep.best.name == "alive"


def test_snapshot_never_changes_and_the_rule_does_no_io(tmp_path, monkeypatch):
    observed = []

    class Recording(Rule):
        needs = Needs(peers=True)

        def judge(self, progress):
            with monkeypatch.context() as patch:
                patch.setattr("os.listdir", None)
                patch.setattr("cutoff.storage.streams.open", None, raising=False)
                observed.append((progress, Outpaced().judge(progress)))

    sweep = add_leaders(open_sweep(tmp_path))
    sweep.run(rule=Recording()).report(4, 0.1)
    [(progress, verdict)] = observed
    sweep.forget("leader-7")
    train_run(sweep.run(), make_curve(0.99))
    peers = progress.peers.rivals()
    assert [peer.best for peer in peers] == [make_curve(0.9 + index / 1000)[-1] for index in range(8)]
    assert verdict.fires
    assert Outpaced().judge(progress) == verdict
    with pytest.raises(ValueError, match="read-only"):
        peers[0].scores[0] = 0.0


def test_threshold_functions_are_told_apart(tmp_path):
    def make_rule(level):
        return Threshold(lambda epoch: level)

    train_run(add_leaders(open_sweep(tmp_path)).run("poor", rule=make_rule(0.0)), [0.1] * 20)
    assert open_sweep(tmp_path).run("poor", rule=make_rule(0.0)).decision
    assert not open_sweep(tmp_path).run("poor", rule=make_rule(0.01)).decision
    assert not open_sweep(tmp_path).run("poor", rule=Threshold(lambda epoch: -epoch)).decision


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("Threshold(<lambda>, name='threshold')", Threshold(lambda epoch: 0)),
        ("(Plateau(patience=np.int64(3), min_delta=0.0) & Target(value=-1))", Plateau(3) & Target(-1)),
        ("Plateau(patience=3, min_delta=0.0, smoothing=5)", Plateau(3, smoothing=5)),
        ("main.<locals>.BelowBaseline(margin=0.5)", BelowBaseline()),
        ("<__main__.BelowBaseline object at 0x7f2dc15ba070>", BelowBaseline()),
    ],
)
def test_policy_of_format_2_matches_only_its_own_rule(text, rule):
    options = "mode='max', monitor=None, max_epochs=20.0, grace=0, patience=1, dry_run=False"
    config = parse_policy(f"Policy(rule=(Outpaced(strictness=0.5) | {text}), {options})")
    for candidate, is_expected in (rule, True), (Plateau(3), False):
        policy = Sweep(mode="max", max_epochs=20, rule=Outpaced() | candidate).options.build_sweep_policy("max", None)
        assert policy.matches_config(config) == is_expected


def test_stored_state_is_plain_data():
    sweep = add_leaders(Sweep(mode="max", max_epochs=20))
    run = train_run(sweep.run("poor"), [0.1] * 20)
    sweep.forget("leader-0")
    assert pickle.dumps(run.state_dict()).count(b"cutoff") == 0
    assert json.loads(json.dumps(run.state_dict())) == run.state_dict()
    standalone = train_run(Run(ACT(10)), [0.1])
    for value, expected in (sweep, {"cutoff.sweep.sweep"}), (standalone, {"cutoff.run", "cutoff.rules.act"}):
        strings = {str(argument) for _, argument, _ in pickletools.genops(pickle.dumps(value))}
        assert {text for text in strings if text.startswith("cutoff")} == expected


def test_missing_parameter_is_named_and_the_error_can_cross_processes():
    with pytest.raises(MissingParameterError) as raised:
        Run(mode="min")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.parameter, str(copy)) == ("max_epochs", str(raised.value))
