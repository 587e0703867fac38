import contextlib
import json
import math

import pytest
import torch
import transformers
from support.loops import TransformersLoop, run_script

from cutoff import ACT, Plateau, Sweep
from cutoff_adapters.transformers import CutoffCallback

build_trainer = TransformersLoop.build_trainer


def test_default_options_monitor_a_classifiers_accuracy(tmp_path):
    callback = CutoffCallback()
    assert build_trainer(callback, [0.1] * 9, tmp_path).train().global_step == 4
    assert (callback.watched, callback.decision.threshold) == ("eval_accuracy", ACT(10).threshold(4))


def test_metric_and_mode_default_to_the_training_arguments(tmp_path):
    callback = CutoffCallback(rule=Plateau(2))
    options = {"metric_for_best_model": "accuracy", "greater_is_better": False}
    assert build_trainer(callback, [0.1, 0.2, 0.3, 0.4], tmp_path, **options).train().global_step == 3


def test_evaluations_outside_training_are_ignored_and_steps_are_fractional_epochs(tmp_path):
    sweep = Sweep(mode="max")
    options = {"eval_on_start": True, "eval_strategy": "steps", "eval_steps": 2, "per_device_train_batch_size": 1}
    trainer = build_trainer(CutoffCallback("accuracy", sweep=sweep), [0.5] * 2, tmp_path, max_steps=6, **options)
    trainer.evaluate()
    trainer.train()
    trainer.evaluate()
    [run] = sweep.runs
    assert (run.curve.epochs.tolist(), run.max_epochs, run.state) == ([0.5, 1, 1.5], 1.5, "finished")


def test_monitor_selects_one_of_several_eval_datasets(tmp_path):
    callback = CutoffCallback("b_accuracy", rule=ACT(10))
    assert build_trainer(callback, [0.9, 0.1, 0.9], tmp_path, eval_dataset="abc").train().global_step == 2
    with pytest.raises(ValueError, match="Did you mean 'eval_._accuracy'"):  # noqa: RUF043
        build_trainer(CutoffCallback("accuracy"), [0.9] * 3, tmp_path, eval_dataset="ab").train()


def test_no_evaluation_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="set eval_strategy"):
        build_trainer(CutoffCallback(), [0.5], tmp_path, eval_strategy="no").train()


def test_nan_weights_with_a_finite_accuracy_have_diverged(tmp_path):
    callback = CutoffCallback()
    trainer = build_trainer(callback, [0.9] * 3, tmp_path)
    trainer.model.classifier.bias.data.fill_(math.nan)
    assert trainer.train().global_step == 1
    assert callback.decision.reason == "diverged"


@pytest.mark.parametrize("restore_callbacks", [False, True])
def test_resume_from_any_checkpoint_gives_the_same_stop(restore_callbacks, tmp_path):
    def train_model(output_directory, checkpoint=None, patience=3):
        callback = CutoffCallback(rule=Plateau(patience))
        options = {"save_strategy": "epoch", "restore_callback_states_from_checkpoint": restore_callbacks}
        trainer = build_trainer(callback, [0.5, 0.6] + [0.55] * 6, output_directory, **options)
        step_count = trainer.train(checkpoint).global_step
        return callback.decision, step_count

    decision, step_count = train_model(tmp_path)
    assert step_count == decision.epoch == 5
    for step in range(1, 5):
        assert train_model(tmp_path / "resumed", str(tmp_path / f"checkpoint-{step}")) == (decision, 5)
    # The Trainer runs one step before it reads the stop flag.
    assert train_model(tmp_path / "resumed", str(tmp_path / "checkpoint-5")) == (decision, 6)
    assert train_model(tmp_path / "resumed", str(tmp_path / "checkpoint-5"), patience=5)[0].epoch == 7


def test_load_best_model_at_end(tmp_path):
    options = {"save_strategy": "epoch", "load_best_model_at_end": True, "metric_for_best_model": "accuracy"}
    trainer = build_trainer(CutoffCallback(rule=ACT(10), grace=2), [0.10, 0.12, 0.11, 0.9], tmp_path, **options)
    assert trainer.train().global_step == 3
    saved_biases = [
        type(trainer.model).from_pretrained(tmp_path / f"checkpoint-{step}").classifier.bias for step in (2, 3)
    ]
    assert [torch.equal(trainer.model.classifier.bias, bias) for bias in saved_biases] == [True, False]


def test_two_processes_stop_together_and_only_rank_zero_writes(tmp_path):
    run_script("transformers_ddp", tmp_path)
    assert [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)] == [[2, 1, "act"]] * 2
    assert [run.state for run in Sweep(tmp_path / "runs").runs] == ["cut"]


@pytest.mark.parametrize(
    ("dataset_names", "expected_metric"),
    [
        (["train", "validation"], "eval_validation_accuracy"),
        (["test", "train", "dev"], "eval_dev_accuracy"),
        (["train", "wiki"], "eval_wiki_accuracy"),
        (["train"], "eval_train_accuracy"),
    ],
)
def test_default_metric_is_not_of_the_training_set(dataset_names, expected_metric, tmp_path):
    callback = CutoffCallback(rule=ACT(10))
    assert build_trainer(callback, [0.9, 0.1, 0.9], tmp_path, eval_dataset=dataset_names).train().global_step == 2
    assert (callback.watched, len(callback.state_dict()["run"]["reports"])) == (expected_metric, 2)


@pytest.mark.parametrize("has_sweep", [False, True])
@pytest.mark.parametrize(
    ("monitor", "eval_strategy"), [("reward", "no"), ("reward", "epoch"), ("train/reward", "epoch")]
)
def test_metric_of_the_training_logs(monitor, eval_strategy, has_sweep, tmp_path):
    rewards = [1, 2, 3, 2, 2, 2, 2, 2]

    def train_model(checkpoint=None):
        callback = CutoffCallback(monitor, rule=Plateau(3), sweep=tmp_path / "runs" if has_sweep else None)
        options = {"eval_strategy": eval_strategy, "logging_strategy": "epoch", "save_strategy": "epoch"}
        trainer = build_trainer(callback, rewards, tmp_path, **options)
        original_log = trainer.log

        def log_reward(logs, *args):
            original_log(logs | {"reward": rewards[trainer.state.global_step - 1]} if "loss" in logs else logs, *args)

        trainer.log = log_reward
        trainer.train(checkpoint)
        return callback.watched, callback.best_value, callback.decision.epoch, callback.stopped

    assert train_model() == train_model(str(tmp_path / "checkpoint-4")) == (monitor, 3, 6, True)


def test_error_rate_is_minimized_despite_the_default_of_greater_is_better(tmp_path):
    callback = CutoffCallback(rule=Plateau(2))
    trainer = build_trainer(callback, [0.5] * 4, tmp_path, metric_for_best_model="wer")
    trainer.compute_metrics = lambda _: {"wer": 1 / trainer.state.global_step}
    assert (trainer.train().global_step, callback.best_value) == (4, 0.25)


@pytest.mark.parametrize("retention_options", [{}, {"save_total_limit": 1, "metric_for_best_model": "accuracy"}])
def test_best_run_has_its_arguments_and_checkpoint(retention_options, tmp_path):
    sweep = Sweep(tmp_path / "runs", mode="max", dry_run=True)
    for learning_rate, peak in (0.1, 0.5), (0.01, 0.9):
        options = {
            "learning_rate": learning_rate,
            "save_strategy": "epoch",
            "hub_token": "hf_made_up",
        } | retention_options
        build_trainer(CutoffCallback(sweep=sweep), [0.1, peak, 0.2], tmp_path / str(learning_rate), **options).train()
    assert (sweep.best.name, sweep.best.checkpoint) == ("learning_rate=0.01", str(tmp_path / "0.01" / "checkpoint-2"))
    assert not any("hf_made_up" in path.read_text() for path in sweep.folder.iterdir())


def test_repeated_one_epoch_train_calls_are_one_run(tmp_path):
    callback = CutoffCallback(max_epochs=9, rule=Plateau(3))
    trainer = build_trainer(callback, [0.5], tmp_path)
    for _ in range(5):
        trainer.train()
    assert (callback.stopped, callback.decision.epoch) == (True, 4)


class HookCallback(transformers.TrainerCallback):
    """Call `action` in the hook `hook_name` once `global_step` is `step`."""

    def __init__(self, hook_name, step, action):
        def run_action(args, state, control, **context):
            if state.global_step == step:
                action()

        setattr(self, hook_name, run_action)


@pytest.mark.parametrize("hook_name", ["on_step_begin", "on_pre_optimizer_step", "on_step_end", "on_epoch_end"])
def test_preempted_run_is_aborted_and_finishes_when_resumed(hook_name, tmp_path):
    def build_preemptible_trainer():
        options = {"enable_jit_checkpoint": True, "save_strategy": "epoch", "metric_for_best_model": "accuracy"}
        trainer = build_trainer(CutoffCallback(sweep=sweep), [0.5] * 9, tmp_path, **options)
        trainer.add_callback(transformers.EarlyStoppingCallback(4))
        return trainer

    sweep = Sweep(mode="max")
    trainer = build_preemptible_trainer()
    jit_callback = next(each for each in trainer.callback_handler.callbacks if hasattr(each, "jit_manager"))
    # SIGTERM starts a timer of 3 seconds, which calls this.
    trainer.callback_handler.callbacks.insert(
        0, HookCallback(hook_name, 2, jit_callback.jit_manager._enable_checkpoint)
    )
    trainer.train()
    assert [run.state for run in sweep.runs] == ["aborted"]
    assert build_preemptible_trainer().train(resume_from_checkpoint=True).global_step < 9
    assert [run.state for run in sweep.runs] == ["finished"]


@pytest.mark.parametrize("logging_steps", [1, 2])
def test_divergence_is_found_although_the_trainer_filters_its_loss(logging_steps, tmp_path):
    sweep = Sweep(monitor="train/loss")
    options = {"eval_strategy": "no", "logging_strategy": "steps", "logging_steps": logging_steps}
    trainer = build_trainer(CutoffCallback("train/loss", sweep=sweep), [0.5] * 3, tmp_path, **options)
    trainer.add_callback(HookCallback("on_step_begin", 2, lambda: trainer.model.classifier.bias.data.fill_(math.nan)))
    trainer.train()
    [run] = sweep.runs
    assert (run.state, run.best_value > 0) == ("diverged", True)


def test_interrupted_run_is_aborted_at_once(tmp_path):
    def interrupt_training():
        raise KeyboardInterrupt

    sweep = Sweep(mode="max")
    trainer = build_trainer(CutoffCallback(sweep=sweep), [0.5] * 3, tmp_path)
    trainer.add_callback(HookCallback("on_step_begin", 1, interrupt_training))
    with contextlib.suppress(KeyboardInterrupt):
        trainer.train()
    assert [run.state for run in sweep.runs] == ["aborted"]
