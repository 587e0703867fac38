import contextlib
import copy
import functools
import itertools
import pickle

import joblib
import numpy as np
import optuna
import pytest
from optuna.trial import TrialState
from support.loops import InjectedError, OptunaLoop, compute_reference_epoch_counts

from cutoff import ACT, Outpaced, Plateau, Sweep, Target
from cutoff_adapters.optuna import CutoffPruner

EPOCHS = 20
DISTRIBUTIONS = dict.fromkeys(["depth", "seed"], optuna.distributions.IntDistribution(0, 9))
_rng = np.random.default_rng(0)
CURVES = [
    (_rng.uniform(0.2, 0.9) * (1 - 0.7 ** np.arange(1, EPOCHS + 1)) + _rng.normal(0, 0.01, EPOCHS)).tolist()
    for _ in range(30)
]


def optimize_curves(study, curves, first_step=0, **options):
    def run_trial(trial):
        return OptunaLoop.make_objective(curves[trial.number], first_step)(trial)

    study.optimize(run_trial, **{"n_trials": len(curves) - len(study.trials)} | options)
    return [len(trial.intermediate_values) for trial in study.trials]


def create_study(direction="maximize", storage=None, **options):
    pruner = CutoffPruner(**{"max_epochs": EPOCHS, "verbose": False} | options)
    return optuna.create_study(direction=direction, pruner=pruner, storage=storage, study_name="s", load_if_exists=True)


@pytest.mark.parametrize("first_step", [0, 1])
@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_same_decisions_as_a_sweep(first_step, direction, sign):
    epoch_counts = optimize_curves(create_study(direction), (sign * np.array(CURVES)).tolist(), first_step)
    assert epoch_counts == compute_reference_epoch_counts(CURVES)
    assert min(epoch_counts) < EPOCHS


def test_reason_is_recorded_on_the_trial():
    study = create_study()
    optimize_curves(study, CURVES)
    for trial in study.trials:
        assert trial.user_attrs.get("cutoff_reason") == ("outpaced" if trial.state == TrialState.PRUNED else None)
    pruned_trial = study.get_trials(states=[TrialState.PRUNED])[0]
    assert pruned_trial.user_attrs["cutoff"].startswith(f"Stopped at epoch {len(pruned_trial.intermediate_values)} ")


def test_resumed_study_decides_as_an_uninterrupted_one(tmp_path):
    storage = f"sqlite:///{tmp_path}/study.db"
    optimize_curves(create_study(storage=storage), CURVES[:5])
    assert optimize_curves(create_study(storage=storage), CURVES[:10]) == compute_reference_epoch_counts(CURVES[:10])


def test_pickled_study_continues():
    study = create_study()
    optimize_curves(study, CURVES[:5])
    assert optimize_curves(pickle.loads(pickle.dumps(study)), CURVES) == compute_reference_epoch_counts(CURVES)


def test_several_processes_share_one_storage(tmp_path):
    def open_storage():
        return optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(tmp_path / "log")))

    def run_worker(curve, trial_count):
        study = optuna.load_study(study_name="s", storage=open_storage(), pruner=CutoffPruner(max_epochs=EPOCHS))

        def run_trial(trial):
            for step, value in enumerate(curve):
                trial.report(value, step)
                if trial.should_prune():
                    raise optuna.TrialPruned
            return value

        study.optimize(run_trial, n_trials=trial_count)

    study = create_study(storage=open_storage())
    good_curves = [np.linspace(best - 0.2, best, EPOCHS).tolist() for best in (0.9, 0.91)]
    with joblib.Parallel(n_jobs=2) as parallel:
        parallel(joblib.delayed(run_worker)(curve, 2) for curve in good_curves)
        parallel(joblib.delayed(run_worker)([0.1] * EPOCHS, 2) for _ in range(2))
    assert study.best_value == 0.91
    assert [trial.state for trial in study.trials[4:]] == [TrialState.PRUNED] * 4


def test_threads_share_one_pruner():
    study = create_study()
    assert min(optimize_curves(study, CURVES, n_jobs=4)) < EPOCHS
    assert max(max(trial.intermediate_values.values()) for trial in study.trials) > 0.8


def test_trials_that_other_workers_are_running_are_peers():
    storage = optuna.storages.InMemoryStorage()
    local_study = create_study(storage=storage)
    remote_study = create_study(storage=storage)
    sweep = Sweep(mode="max", max_epochs=EPOCHS)
    trials = [study.ask() for study in [remote_study, local_study] * 6]
    runs = [sweep.run() for _ in range(12)]
    for step in range(EPOCHS):
        for trial, run, curve in zip(trials, runs, CURVES, strict=False):
            if run.state == "running":
                trial.report(curve[step], step)
                assert trial.should_prune() == run.report(step + 1, curve[step]).stop
                if run.state != "running":
                    trial.study.tell(trial, *([None, TrialState.PRUNED] if run.state == "cut" else [curve[step]]))
    assert "cut" in {run.state for run in runs}


def test_one_pruner_keeps_studies_separate():
    first_study = create_study()
    optimize_curves(first_study, [[0.9] * EPOCHS] * 5)
    assert optimize_curves(optuna.create_study(direction="maximize", pruner=first_study.pruner), [[0.1] * EPOCHS]) == [
        EPOCHS
    ]


def test_failed_trial_is_not_finished():
    sweep = Sweep(mode="max", max_epochs=EPOCHS)
    study = create_study(sweep=sweep)
    study.optimize(OptunaLoop.make_objective(CURVES[0], crash_epoch=5), n_trials=1, catch=[InjectedError])
    study.optimize(OptunaLoop.make_objective(CURVES[0][:6]), n_trials=2)
    assert [run.state for run in sweep.runs[:2]] == ["aborted", "finished"]


def test_sparse_reports_and_sparse_should_prune_calls():
    study = create_study()
    optimize_curves(study, [[0.9] * EPOCHS] * 5)
    for report_interval, prune_interval in (4, 4), (1, 4):
        trial = study.ask()
        prune_results = []
        assert not trial.should_prune()
        for step in range(report_interval, EPOCHS + 1, report_interval):
            trial.report(0.1, step)
            if step % prune_interval == 0:
                prune_results += [trial.should_prune(), trial.should_prune()]
        assert prune_results[-1]
        assert prune_results == sorted(prune_results)


def test_rule_adds_to_the_comparison_unless_compare_is_false():
    curves = [[0.9] * EPOCHS] * 5 + [[0.1] * EPOCHS]
    assert optimize_curves(create_study(rule=Target(2)), curves)[-1] < EPOCHS
    assert optimize_curves(create_study(rule=Target(2), compare=False), curves)[-1] == EPOCHS


def test_max_epochs_is_required_unless_the_rule_needs_no_horizon():
    for options in {}, {"compare": False}, {"rule": Outpaced()}, {"rule": ACT(10), "sweep": "runs"}:
        with pytest.raises(ValueError, match="pass max_epochs"):
            CutoffPruner(**options)
    assert CutoffPruner(rule=ACT(10), compare=False).max_epochs is None
    with pytest.raises(ValueError, match="or compare=False"):
        CutoffPruner(rule=ACT(10))
    with pytest.raises(ValueError, match="its own name"):
        CutoffPruner(max_epochs=5, name="a")


def test_values_between_should_prune_calls_are_recorded():
    sweep = Sweep(mode="max", max_epochs=EPOCHS)
    study = create_study(sweep=sweep)
    optimize_curves(study, [[0.8] * EPOCHS] * 5)
    trial = study.ask()
    curve = [0.7, 0.85, 0.9, 0.85] + [0.7] * 16
    for step, value in enumerate(curve, 1):
        trial.report(value, step)
        assert step % 5 or not trial.should_prune()
    assert sweep.runs[-1].curve.values.tolist() == curve


def test_trial_at_its_horizon_or_its_target_completes():
    def run_trial(trial):
        for step, value in enumerate(curve):
            trial.report(value, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return max(curve)

    curve = [*np.linspace(0.1, 0.9, 17), 0.8, 0.8, 0.8]
    for rule in Plateau(3), Target(0.5):
        study = create_study(rule=rule)
        study.optimize(run_trial, n_trials=1)
        assert study.best_value == 0.9


def test_objective_can_read_the_stop_reason_on_any_storage(tmp_path):
    for storage in None, f"sqlite:///{tmp_path}/study.db":
        study = create_study(storage=storage, rule=Target(0.5))
        assert optimize_curves(study, [[0.1, 0.6, 0.9]]) == [2]
        assert study.best_trial.user_attrs["cutoff_reason"] == "target"


@pytest.mark.parametrize("is_restarted", [False, True])
def test_same_decisions_as_a_sweep_with_a_custom_rule(is_restarted):
    rule = Outpaced() | Plateau(4)
    storage = optuna.storages.InMemoryStorage()
    sweep = Sweep(mode="max", max_epochs=EPOCHS, rule=rule)
    for curve in CURVES:
        with sweep.run() as run:
            any(run.report(epoch, value) for epoch, value in enumerate(curve, 1))
    if is_restarted:
        optimize_curves(create_study(storage=storage, rule=rule), CURVES[:12])
    assert optimize_curves(create_study(storage=storage, rule=rule), CURVES) == [
        run.epochs_trained for run in sweep.runs
    ]


def add_trial(study, state, curve, **params):
    value = curve[-1] if state == TrialState.COMPLETE else None
    fields = {"params": params, "distributions": DISTRIBUTIONS, "intermediate_values": dict(enumerate(curve))}
    study.add_trial(optuna.trial.create_trial(state=state, value=value, **fields))


def is_poor_trial_pruned(states_by_seed, **options):
    """Judge a poor trial in a study with one good configuration, whose three trials are in `states_by_seed`."""
    study = create_study(**options)
    study.enqueue_trial({"depth": 1, "seed": 0})
    trial = study.ask(DISTRIBUTIONS)  # Later, `ask` would return a waiting trial.
    for seed, state in enumerate(states_by_seed):
        add_trial(study, state, [0.9 - 0.3 / epoch for epoch in range(1, EPOCHS + 1)], depth=2, seed=seed)
    add_trial(study, TrialState.PRUNED, [0.05] * 2, depth=3, seed=2)  # Every seed now occurs in an ended trial.
    for step in range(EPOCHS):
        trial.report(0.1, step)
        if trial.should_prune():
            return True
    return False


def test_trial_that_waits_for_a_retry_is_no_peer():
    """A retry inherits the reports of the failed trial. It counts neither as running nor as a failed repeat."""
    assert is_poor_trial_pruned([TrialState.RUNNING] * 3)
    assert not is_poor_trial_pruned([TrialState.WAITING] * 3)
    # A failed last repeat completes its configuration, which then sets the baseline. A waiting one does not.
    complete_states = [TrialState.COMPLETE] * 2
    assert is_poor_trial_pruned([*complete_states, TrialState.FAIL], repeat="seed", repeats=3)
    assert not is_poor_trial_pruned([*complete_states, TrialState.WAITING], repeat="seed", repeats=3)


def test_messages_follow_optunas_verbosity(capsys, request):
    request.addfinalizer(functools.partial(optuna.logging.set_verbosity, optuna.logging.get_verbosity()))
    for level, expected_count in (optuna.logging.WARNING, 0), (optuna.logging.INFO, 1):
        optuna.logging.set_verbosity(level)
        optimize_curves(create_study(rule=ACT(10), verbose=True), [[0.1] * 3])
        assert capsys.readouterr().out.count("Stopped") == expected_count


@pytest.mark.filterwarnings("ignore:The value .* of 's/0'")  # The first trial's objective is not yet known.
@pytest.mark.parametrize("reported_value", ["running mean", "fold score"])
def test_cross_validation_keeps_the_trial_with_the_best_mean(reported_value):
    lost_count = fold_count = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        scores = rng.uniform(0.7, 0.85, (30, 1)) + rng.normal(0, 0.05, 10) + rng.normal(0, 0.02, (30, 10))
        means = scores.cumsum(1) / np.arange(1, 11)

        def run_trial(trial, reported=means if reported_value == "running mean" else scores, means=means):
            for fold, value in enumerate(reported[trial.number]):
                trial.report(value, fold)
                if trial.should_prune():
                    raise optuna.TrialPruned
            return means[trial.number, -1]

        study = create_study(max_epochs=10)
        study.optimize(run_trial, n_trials=30)
        lost_count += study.best_value < means[:, -1].max()
        fold_count += sum(len(trial.intermediate_values) for trial in study.trials)
    assert lost_count <= 1
    assert fold_count < 0.8 * 20 * 300


def test_seeds_are_repeats_and_params_reach_the_sweep():
    def run_trial(trial):
        level = trial.suggest_categorical("level", [0.9, 0.1])
        seed = trial.suggest_int("seed", 0, 3)
        return OptunaLoop.make_objective([level - seed / 100 - 0.1 / epoch for epoch in range(1, EPOCHS + 1)])(trial)

    sweep = Sweep(mode="max", repeats=4)
    for user_sweep in sweep, None:
        study = create_study(sweep=user_sweep, repeat="seed", repeats=4)
        for level, seed in itertools.product([0.9, 0.1], range(4)):
            study.enqueue_trial({"level": level, "seed": seed})
        study.optimize(run_trial, n_trials=8)
        epoch_counts = [len(trial.intermediate_values) for trial in study.trials]
        assert (epoch_counts[:4], epoch_counts[-1]) == ([EPOCHS] * 4, 1)
    assert (sweep.best.name, sweep.best.params, len(sweep.best.runs)) == ("level=0.9", {"level": 0.9}, 4)


def test_sweep_inside_the_objective_prunes_a_multi_objective_study():
    sweep = Sweep(mode="max", max_epochs=EPOCHS)

    def run_trial(trial):
        with sweep.run() as run:
            for epoch, value in enumerate(CURVES[trial.number], 1):
                if run.report(epoch, value).stop:
                    raise optuna.TrialPruned
        return value, trial.number

    study = optuna.create_study(directions=["maximize", "minimize"])
    study.optimize(run_trial, n_trials=len(CURVES))
    assert [trial.state == TrialState.PRUNED for trial in study.trials] == [
        count < EPOCHS for count in compute_reference_epoch_counts(CURVES)
    ]
    assert study.best_trials


def test_study_that_is_reopened_for_each_trial_knows_how_many_repeats_complete_a_configuration():
    storage = optuna.storages.InMemoryStorage()

    def run_trial(trial):
        depth = trial.suggest_int("depth", 0, 9)
        trial.suggest_int("seed", 0, 9)
        return OptunaLoop.make_objective([0.9 if depth == 1 else 0.1] * EPOCHS)(trial)

    for depth, seed in (1, 0), (1, 1), (2, 0):
        study = create_study(storage=storage, repeat="seed", repeats=3)
        study.enqueue_trial({"depth": depth, "seed": seed})
        study.optimize(run_trial, n_trials=1)
    assert [len(trial.intermediate_values) for trial in study.trials] == [EPOCHS] * 3


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("sweep_kind", ["none", "directory", "reopened study"])
@pytest.mark.parametrize("failure", ["early constraint", "late constraint", "constraints_func", "exception"])
def test_trial_that_cannot_win_sets_no_threshold(failure, sweep_kind, tmp_path):
    def run_trial(trial):
        violation = 1 if trial.number < 3 else -1
        if failure == "early constraint":
            trial.set_constraint("latency", violation)
        value = OptunaLoop.make_objective([[0.9, 0.9, 0.9, 0.5, 0.1][trial.number]] * EPOCHS)(trial)
        if failure == "late constraint":
            trial.set_constraint("latency", violation)
        if failure == "exception" and violation > 0:
            raise InjectedError
        return value

    storage = optuna.storages.InMemoryStorage()
    for trial_count in [1] * 5 if sweep_kind == "reopened study" else [5]:
        study = create_study(storage=storage, sweep=tmp_path if sweep_kind == "directory" else None)
        if failure == "constraints_func":
            study.sampler = optuna.samplers.TPESampler(constraints_func=lambda trial: [2.5 - trial.number])
        study.optimize(run_trial, n_trials=trial_count, catch=[InjectedError])
    assert (study.best_value, study.trials[-1].state) == (0.5, TrialState.PRUNED)


def test_running_trials_of_unknown_feasibility_prune_no_other():
    study = create_study()
    study.optimize(lambda trial: trial.set_constraint("size", -1) or run_flat_trial(trial), n_trials=1)
    trials = [study.ask() for _ in range(3)]
    for step in range(EPOCHS):
        for trial, value in zip(trials, [0.9, 0.9, 0.5], strict=True):
            trial.report(value, step)
            assert not trial.should_prune()


def run_flat_trial(trial):
    return OptunaLoop.make_objective([0.1] * EPOCHS)(trial)


@pytest.mark.parametrize(
    "steps", [range(4, 20, 5), range(5, 21, 5), range(0, 20, 5), range(1, 20, 2), range(10, 20), range(0, 20, 3)]
)
def test_trial_is_pruned_before_its_last_step_but_never_at_it(steps):
    def run_trial(trial):
        for step in steps:
            trial.report(min(step, steps[-2 - trial.number]), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return step

    study = create_study(rule=Plateau(1), compare=False)
    study.optimize(run_trial, n_trials=2)
    assert [trial.state for trial in study.trials] == [TrialState.COMPLETE, TrialState.PRUNED]


@pytest.mark.parametrize(
    ("ending", "expected_state"), [("stop", "finished"), ("interrupt", "aborted"), ("NaN", "diverged")]
)
def test_last_trial_of_a_study_is_closed_in_the_sweep(ending, expected_state, tmp_path):
    def run_trial(trial):
        OptunaLoop.make_objective([0.5] * 3)(trial)
        if ending == "interrupt":
            raise KeyboardInterrupt
        trial.report(np.nan if ending == "NaN" else 0.5, 3)
        trial.study.stop()
        return 0.5

    study = create_study(sweep=tmp_path)
    with contextlib.suppress(KeyboardInterrupt):
        study.optimize(run_trial)
    assert [run.state for run in Sweep(tmp_path).runs] == [expected_state]
    for study_copy in pickle.loads(pickle.dumps(study)), copy.deepcopy(study):
        assert study_copy.sampler.after_trial.__self__ is study_copy.sampler
