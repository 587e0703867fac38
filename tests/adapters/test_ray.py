import tempfile
from pathlib import Path

import pytest
from ray import tune
from ray.tune.search import Repeater, Searcher
from support.loops import RayLoop, compute_reference_epoch_counts

from cutoff import Sweep
from cutoff_adapters.ray import CutoffScheduler

pytestmark = pytest.mark.usefixtures("ray_cluster")

EPOCHS = 10
GOOD_CURVES = [[0.9 - 0.3 / epoch + run / 100 for epoch in range(1, EPOCHS + 1)] for run in range(3)]
CURVES = [*GOOD_CURVES, [0.1] * EPOCHS]


def test_replaces_asha_and_keeps_its_peers_after_a_restore(tmp_path):
    """The last trial fails in its first epoch. After the restore, only the earlier trials can be its peers."""
    failure_flag = tmp_path / "failure_flag"
    failure_flag.touch()

    def train_trial(config):
        if config["curve"][0] == 0.1 and failure_flag.exists():
            raise RuntimeError("crash")
        for value in config["curve"]:
            tune.report({"score": value})

    scheduler = CutoffScheduler(max_epochs=EPOCHS)
    options = {"metric": "score", "mode": "max", "max_concurrent_trials": 1, "reuse_actors": True}
    results = tune.Tuner(
        train_trial,
        param_space={"curve": tune.grid_search(CURVES)},
        tune_config=tune.TuneConfig(scheduler=scheduler, **options),
        run_config=tune.RunConfig("search", storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert results.num_errors == 1
    assert [decision.epoch for decision in scheduler.decisions.values()] == compute_reference_epoch_counts(CURVES)[:3]

    failure_flag.unlink()
    results = tune.Tuner.restore(str(tmp_path / "search"), train_trial, resume_errored=True).fit()
    results = sorted(results, key=lambda result: result.metrics["trial_id"])
    assert [result.metrics["training_iteration"] for result in results] == compute_reference_epoch_counts(CURVES)
    assert compute_reference_epoch_counts(CURVES)[-1] < EPOCHS


def test_trial_that_resumes_from_its_checkpoint_keeps_its_curve(tmp_path):
    crash_marker = tmp_path / "crash_marker"

    class CrashOnceTrainable(RayLoop.get_trainable_class()):
        def step(self):
            if self.iteration == 3 and not crash_marker.exists():
                crash_marker.touch()
                raise RuntimeError("crash")
            return super().step()

    config = tune.RunConfig(
        storage_path=str(tmp_path),
        verbose=0,
        stop={"training_iteration": 5},
        failure_config=tune.FailureConfig(max_failures=1),
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=2),
    )
    sweep = Sweep(mode="max", max_epochs=EPOCHS)
    scheduler = CutoffScheduler("val_accuracy", sweep=sweep)
    tune.Tuner(
        CrashOnceTrainable,
        param_space={"curve": GOOD_CURVES[0]},
        tune_config=tune.TuneConfig(scheduler=scheduler),
        run_config=config,
    ).fit()
    [run] = sweep.runs
    assert crash_marker.exists()
    assert (run.state, run.curve.values.tolist()) == ("finished", GOOD_CURVES[0][:5])


@pytest.mark.parametrize(
    ("monitor", "message"), [(None, "needs a metric"), ("val_accuracyy", "Did you mean 'val_accuracy'")]
)
def test_missing_metric_is_an_error(monitor, message, tmp_path):
    with pytest.raises(Exception, match=message):
        RayLoop().build_tuner(CutoffScheduler(monitor, mode="max", max_epochs=EPOCHS), GOOD_CURVES[:1], tmp_path).fit()


def test_best_configuration_has_its_checkpoint_and_seeds_are_repeats(tmp_path):
    def train_trial(config):
        for epoch, value in enumerate([0.1, 0.3, 0.2, 0.2], 1):
            with tempfile.TemporaryDirectory() as checkpoint_directory:
                Path(checkpoint_directory, "weights").write_text(f"{config['level']} at {epoch}")
                tune.report(
                    {"score": config["level"] + value}, checkpoint=tune.Checkpoint.from_directory(checkpoint_directory)
                )

    sweep = Sweep(mode="max", max_epochs=4, repeats=2)
    scheduler = CutoffScheduler("score", sweep=sweep, repeat="seed", rank_by="best")
    tune.Tuner(
        train_trial,
        param_space={"seed": tune.grid_search([0, 1]), "level": tune.grid_search([0.6, 0.0])},
        tune_config=tune.TuneConfig(scheduler=scheduler, max_concurrent_trials=1, reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert (sweep.best.name, len(sweep.best.runs)) == ("level=0.6", 2)
    assert Path(sweep.best.checkpoint, "weights").read_text() == "0.6 at 2"


class CurveSearcher(Searcher):
    def __init__(self):
        super().__init__("val_accuracy", "max")
        self.curves = iter([GOOD_CURVES[0], [0.5, 0.5, float("nan")], GOOD_CURVES[1]])

    def suggest(self, trial_id):
        return {"curve": next(self.curves)}

    def on_trial_complete(self, trial_id, result=None, error=False):
        pass

    def save(self, checkpoint_path):
        pass


class ScriptedStopper(tune.Stopper):
    """End each trial at its third result, and the whole search in the middle of the fifth trial."""

    result_count = 0

    def __call__(self, trial_id, result):
        self.result_count += 1
        return result["training_iteration"] == 3

    def stop_all(self):
        return self.result_count >= 14


def test_trials_of_a_repeater_are_repeats_and_each_ending_has_its_state(tmp_path):
    """`time_budget_s` and `fail_fast` end trials in the same way as `stop_all`."""
    sweep = Sweep(mode="max", max_epochs=EPOCHS)
    scheduler = CutoffScheduler("val_accuracy", sweep=sweep)
    search_options = {"search_alg": Repeater(CurveSearcher(), 2), "num_samples": 6, "max_concurrent_trials": 1}
    tune.Tuner(
        RayLoop.get_trainable_class(),
        tune_config=tune.TuneConfig(scheduler=scheduler, reuse_actors=True, **search_options),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0, stop=ScriptedStopper()),
    ).fit()
    assert [run.repeat for run in sweep.runs] == [0, 1, 0, 1, 0]
    assert [run.state for run in sweep.runs] == ["finished", "finished", "diverged", "diverged", "aborted"]


def test_results_of_ray_train_count_epochs_from_zero_and_name_their_checkpoint(tmp_path):
    def train_trial(config):
        """Report what `TuneReportCallback` passes on from a Lightning fit."""
        for epoch, value in enumerate([0.5, 0.9, 0.7]):
            (tmp_path / str(epoch)).mkdir()
            tune.report({"score": value, "epoch": epoch, "checkpoint_path": str(tmp_path / str(epoch))})

    sweep = Sweep(mode="max", max_epochs=3)
    scheduler = CutoffScheduler("score", sweep=sweep, time_attr="epoch", rank_by="best")
    run_config = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
    tune.Tuner(train_trial, tune_config=tune.TuneConfig(scheduler=scheduler), run_config=run_config).fit()
    assert (sweep.best.curve.epochs.tolist(), sweep.best.checkpoint) == ([1, 2, 3], str(tmp_path / "1"))
