import json
import math
import signal
import sys
from functools import partial

import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
import torchmetrics
from lightning.pytorch.cli import LightningCLI
from support.lightning_modules import (
    QUIET_TRAINER_OPTIONS,
    CurveHooks,
    CurveModule,
    StreamingDataset,
    create_loader,
    fit_module,
)
from support.loops import InjectedError, run_script
from torch.utils.data import DataLoader

from cutoff import ACT, CutoffWarning, Plateau, Sweep, Target
from cutoff_adapters.lightning import CutoffCallback


def get_reported_epochs(callback):
    return [report[0] for report in callback.state_dict()["run"]["reports"]]


def create_checkpoint_callback(directory, **options):
    return pl.callbacks.ModelCheckpoint(directory, filename="{step}", save_top_k=-1, save_last=True, **options)


def test_works_with_the_pytorch_lightning_package():
    class LegacyPackageModule(CurveHooks, pytorch_lightning.LightningModule):
        pass

    callback = CutoffCallback(rule=ACT(10))
    trainer = fit_module(LegacyPackageModule([0.5, 0.1, 0.9]), callback, package=pytorch_lightning, max_epochs=3)
    assert trainer.current_epoch == 2


def test_class_count_comes_from_torchmetrics_or_is_required():
    module = CurveModule([0.1] * 9)
    callback = CutoffCallback()
    with pytest.raises(ValueError, match="pass n_classes"):
        fit_module(CurveModule(crash_epoch=1), CutoffCallback("val_accuracy"), max_epochs=9, num_sanity_val_steps=0)
    module.accuracy = torchmetrics.Accuracy("multiclass", num_classes=7)
    assert fit_module(module, callback, max_epochs=9).current_epoch == 4
    assert callback.decision.threshold == ACT(7).threshold(4)


def test_sanity_check_validate_and_fast_dev_run_are_skipped():
    sweep = Sweep(mode="max")
    callback = CutoffCallback("val_accuracy", rule=ACT(10), sweep=sweep)
    fit_module(CurveModule([0.1]), callback, fast_dev_run=True)
    trainer = pl.Trainer(callbacks=[callback], **QUIET_TRAINER_OPTIONS)
    trainer.validate(CurveModule([0.1]), create_loader(), verbose=False)
    assert (sweep.runs, callback.decision) == ([], None)
    trainer = fit_module(CurveModule([0.9, 0.9, 0.1]), callback, max_epochs=2, num_sanity_val_steps=2)
    trainer.validate(dataloaders=create_loader(), ckpt_path=None, model=trainer.lightning_module, verbose=False)
    assert sweep.runs[0].curve.epochs.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("options", "epochs"),
    [
        ({"val_check_interval": 0.5}, [0.5, 1, 1.5, 2]),
        ({"val_check_interval": 1, "accumulate_grad_batches": 4, "max_epochs": 1}, [0.25, 0.5, 0.75, 1]),
        ({"check_val_every_n_epoch": 2, "max_epochs": 5}, [2, 4]),
        ({"check_val_every_n_epoch": None, "val_check_interval": 6, "max_epochs": 4}, [1.5, 3]),
        ({"train_loader": DataLoader(StreamingDataset(3))}, [1, 2]),
        (
            {
                "train_loader": DataLoader(StreamingDataset()),
                "val_check_interval": 5,
                "max_steps": 15,
                "max_epochs": -1,
            },
            [1, 2, 3],
        ),
    ],
)
def test_each_validation_is_reported_once_at_its_epoch(options, epochs):
    callback = CutoffCallback("val_loss")
    fit_module(
        CurveModule([0.1, 0.2, 0.3, 0.4, 0.5]),
        callback,
        **{"train_loader": create_loader(4), "max_epochs": 2} | options,
    )
    assert get_reported_epochs(callback) == epochs


@pytest.mark.parametrize("hook", ["training_step", "on_train_epoch_end"])
@pytest.mark.parametrize("validation", [{"val_check_interval": 0.5}, {"limit_val_batches": 0}])
def test_training_metrics_are_judged_at_the_end_of_their_own_epoch(hook, validation):
    def log_and_delegate(self, *args):
        self.log("train_accuracy", self.get_value(), on_step=False, on_epoch=True, batch_size=1)
        return getattr(CurveModule, hook)(self, *args)

    module = type("LoggingModule", (CurveModule,), {hook: log_and_delegate})([0.9, 0.9, 0.1, 0.9])
    callback = CutoffCallback("train_accuracy" if "val_check_interval" in validation else None, rule=ACT(10))
    assert fit_module(module, callback, train_loader=create_loader(2), max_epochs=4, **validation).current_epoch == 3
    assert get_reported_epochs(callback) == [1, 2, 3]


@pytest.mark.parametrize("interval", [1.0, 0.5])
def test_misspelt_monitor_is_an_error_at_the_first_validation(interval):
    module = CurveModule([0.5] * 3)
    with pytest.raises(ValueError, match="Did you mean 'val_loss'"):
        fit_module(
            module,
            CutoffCallback("value_loss"),
            train_loader=create_loader(2),
            val_check_interval=interval,
            max_epochs=3,
        )
    assert module.weight == 2 * interval


def test_multiple_validation_loaders_require_a_qualified_monitor():
    for monitor, message in ("val_loss", "mean 'val_loss/dataloader_idx_0' or"), (None, "pass monitor"):
        with pytest.raises(ValueError, match=message):
            fit_module(
                CurveModule([0.5]), CutoffCallback(monitor), val_loader=[create_loader(), create_loader()], max_epochs=1
            )
    callback = CutoffCallback("val_accuracy/dataloader_idx_1", rule=ACT(10))
    trainer = fit_module(CurveModule([0.1, 0.1]), callback, val_loader=[create_loader(), create_loader()], max_epochs=2)
    assert trainer.current_epoch == 1


@pytest.mark.parametrize("minimum_options", [{"min_epochs": 5}, {"min_steps": 5}])
@pytest.mark.parametrize(("curve", "epochs"), [([0.1, 0.1, 0.6, 0.8, 0.9, 0.9], 6), ([0.1] * 6, 5)])
def test_no_stop_before_the_minimum(minimum_options, curve, epochs):
    callback = CutoffCallback(rule=ACT(10))
    assert fit_module(CurveModule(curve), callback, max_epochs=6, **minimum_options).current_epoch == epochs
    assert callback.decision.stop == (epochs == 5)


def test_another_callbacks_stop_is_never_cleared():
    early_stopping = pl.callbacks.EarlyStopping("val_loss", patience=1)
    trainer = fit_module(CurveModule([0.9] * 6), early_stopping, CutoffCallback(rule=ACT(10)), max_epochs=6)
    assert trainer.current_epoch == 2


def test_horizon_comes_from_max_steps_and_is_required_without_a_limit():
    callback = CutoffCallback("val_loss")
    fit_module(CurveModule([0.5] * 3), callback, train_loader=create_loader(4), max_steps=5, accumulate_grad_batches=2)
    assert callback.training.horizon == 2.5
    for limit, message in ({}, "1000 means no limit"), ({"max_epochs": -1}, "pass max_epochs"):
        with pytest.raises(ValueError, match=message):
            fit_module(CurveModule([0.5], crash_epoch=1), CutoffCallback(), **limit)
    assert fit_module(CurveModule([0.5] * 9), CutoffCallback("val_loss", max_epochs=9)).current_epoch == 4


def test_nan_weights_with_a_finite_accuracy_have_diverged():
    module = CurveModule([0.9] * 3)
    callback = CutoffCallback(rule=ACT(10))
    module.weight.data.fill_(math.nan)
    assert fit_module(module, callback, max_epochs=3).current_epoch == 1
    assert callback.decision.reason == "diverged"


@pytest.mark.parametrize(("curve", "grace"), [([0.10, 0.12, 0.11, 0.9], 2), ([0.8, 0.9, 0.85], 0)])
def test_best_weights_are_restored_also_across_a_resume(curve, grace, tmp_path):
    def train_module(*callbacks, **options):
        module = CurveModule(curve)
        callback = CutoffCallback(rule=ACT(10), grace=grace, restore_best_weights=True)
        trainer = fit_module(
            module, callback, *callbacks, max_epochs=len(curve), enable_checkpointing=bool(callbacks), **options
        )
        return trainer.current_epoch, module.weight.item()

    assert train_module(create_checkpoint_callback(tmp_path)) == (3, 2)
    assert train_module(ckpt_path=tmp_path / "step=2.ckpt") == (3, 2)


@pytest.mark.parametrize("interval", [1.0, 0.5])
def test_resume_from_any_checkpoint_gives_the_same_stop(interval, tmp_path):
    def train_module(*callbacks, rule=Plateau(3), **options):  # noqa: B008
        callback = CutoffCallback(rule=rule)
        module = CurveModule([0.5, 0.6] + [0.55] * 6)
        options |= {"val_check_interval": interval, "enable_checkpointing": bool(callbacks)}
        fit_module(module, callback, *callbacks, train_loader=create_loader(2), max_epochs=8, **options)
        return callback.decision, module.weight.item()

    uninterrupted = train_module(create_checkpoint_callback(tmp_path))
    assert uninterrupted[0].epoch == 4 + interval
    checkpoint_paths = sorted(tmp_path.glob("*.ckpt"))
    assert len(checkpoint_paths) > 5
    for path in checkpoint_paths:
        torch.load(path, weights_only=True)
        assert train_module(ckpt_path=path) == uninterrupted
    assert train_module(ckpt_path=tmp_path / "last.ckpt", rule=Plateau(5))[0].epoch == 6 + interval


def test_unnamed_run_keeps_its_identity_on_resume(tmp_path):
    options = {"max_epochs": 4, "enable_checkpointing": True}
    with pytest.raises(InjectedError):
        fit_module(
            CurveModule([0.5] * 4, crash_epoch=3),
            CutoffCallback(sweep=tmp_path / "runs"),
            create_checkpoint_callback(tmp_path),
            **options,
        )
    assert [run.state for run in Sweep(tmp_path / "runs").runs] == ["aborted"]
    fit_module(
        CurveModule([0.5] * 4), CutoffCallback(sweep=tmp_path / "runs"), ckpt_path=tmp_path / "last.ckpt", max_epochs=4
    )
    [run] = Sweep(tmp_path / "runs").runs
    assert (run.state, run.curve.epochs.tolist()) == ("finished", [1, 2, 3, 4])


def test_second_fit_of_one_trainer_continues_the_run():
    callback = CutoffCallback(rule=Plateau(3))
    module = CurveModule([0.5] * 9)
    trainer = fit_module(module, callback, max_epochs=2)
    trainer.fit_loop.max_epochs = 9
    trainer.fit(module, create_loader(), create_loader())
    assert trainer.current_epoch == 4


def test_two_instances_keep_their_own_state(tmp_path):
    def create_callbacks():
        return [CutoffCallback("val_accuracy", rule=rule) for rule in (Target(0.9), ACT(10))]

    fit_module(
        CurveModule([0.95, 0.5]),
        *create_callbacks(),
        create_checkpoint_callback(tmp_path),
        max_epochs=2,
        enable_checkpointing=True,
    )
    resumed = create_callbacks()
    fit_module(CurveModule([0.95, 0.5]), *resumed, max_epochs=2, ckpt_path=tmp_path / "last.ckpt")
    assert [callback.stopped for callback in resumed] == [True, False]


class CliModule(CurveModule):
    def __init__(self):
        super().__init__([0.5, 0.1, 0.9])


def test_lightning_cli(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train"])
    options = {
        "monitor": "val_accuracy",
        "sweep": str(tmp_path),
        "params": {"lr": 0.1},
        "strictness": "careful",
        "restore_best_weights": True,
        "rule": {"class_path": "cutoff.ACT", "init_args": {"n_classes": 10}},
    }
    callback = {"class_path": "cutoff_adapters.lightning.CutoffCallback", "init_args": options}
    arguments = {"trainer": QUIET_TRAINER_OPTIONS | {"max_epochs": 3, "callbacks": [callback]}}
    cli = LightningCLI(CliModule, args=arguments, run=False, seed_everything_default=False, save_config_callback=None)
    cli.trainer.fit(cli.model, create_loader(), create_loader())
    [run] = Sweep(tmp_path).runs
    assert (run.epochs_trained, run.params["lr"]) == (2, 0.1)
    assert "cutoff.ACT" in cli.parser.dump(cli.config)


def test_two_processes_stop_together_and_only_rank_zero_writes(tmp_path):
    stdout = run_script("lightning_ddp", tmp_path)
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    assert ranks[0] == ranks[1] == {"epochs": 1, "reason": "act"}
    [run] = Sweep(tmp_path / "runs").runs
    assert (run.state, run.curve.values.tolist()) == ("cut", [pytest.approx(0.3)])
    assert len(list((tmp_path / "runs").glob("*.jsonl"))) == 1
    assert stdout.count("Stopped at") == 1
    assert "cutoff_epoch in the parent process: 1" in stdout
    assert "Did you mean 'val_loss'" in stdout  # An error on rank 0 must not deadlock rank 1.


@pytest.mark.parametrize("validation_interval", [2, 5])
def test_with_checkpointing_on_each_validation_is_judged_once(validation_interval, tmp_path):
    callback = CutoffCallback("val_accuracy", rule=Plateau(validation_interval + 1))
    options = {
        "enable_checkpointing": True,
        "default_root_dir": tmp_path,
        "check_val_every_n_epoch": validation_interval,
    }
    fit_module(CurveModule([epoch / 20 for epoch in range(10)]), callback, max_epochs=10, **options)
    assert get_reported_epochs(callback) == list(range(validation_interval, 11, validation_interval))


@pytest.mark.parametrize("hook", ["validation_step", "training_step", "on_train_epoch_end"])
def test_intermittent_metric_is_judged_only_when_logged(hook, tmp_path):
    def log_and_delegate(self, *args):
        if self.current_epoch % 3 == 0:
            self.log("bleu", self.get_value(), on_step=False, on_epoch=True, batch_size=1)
        return getattr(CurveModule, hook)(self, *args)

    module = type("LoggingModule", (CurveModule,), {hook: log_and_delegate})([0.5] * 7)
    callback = CutoffCallback("bleu", rule=Plateau(9))
    fit_module(module, callback, max_epochs=7, enable_checkpointing=True, default_root_dir=tmp_path)
    assert get_reported_epochs(callback) == [1, 4, 7]


@pytest.mark.parametrize(("interval", "step"), [(1.0, 4), (0.5, 3), (0.5, 4), (1.0, 2)])
def test_resume_from_a_step_checkpoint_runs_the_pending_validation(interval, step, tmp_path):
    def train_module(*callbacks, **options):
        callback = CutoffCallback(rule=Plateau(3), restore_best_weights=True)
        module = CurveModule([0.5, 0.6] + [0.55] * 6)
        options |= {"val_check_interval": interval, "enable_checkpointing": bool(callbacks)}
        fit_module(
            module,
            callback,
            *callbacks,
            train_loader=create_loader(2),
            max_epochs=8,
            enable_progress_bar=True,
            **options,
        )
        return callback.decision, get_reported_epochs(callback), callback.best_value, module.weight.item()

    uninterrupted = train_module(create_checkpoint_callback(tmp_path, every_n_train_steps=1))
    assert train_module(ckpt_path=tmp_path / f"step={step}.ckpt") == uninterrupted


@pytest.mark.parametrize("is_first", [True, False])
def test_averaged_weights_that_were_validated_are_restored(is_first):
    class WeightSwapCallback(pl.Callback):
        """Swaps the weights in the hooks that `WeightAveraging` uses."""

        def on_validation_epoch_start(self, trainer, module):
            module.weight.data *= -1

        on_validation_epoch_end = on_validation_epoch_start

    module = CurveModule([0.1, 0.2, 0.9, 0.3, 0.3])
    callbacks = [CutoffCallback(rule=Plateau(9), restore_best_weights=True), WeightSwapCallback()]
    fit_module(module, *callbacks[:: 1 if is_first else -1], max_epochs=5)
    assert module.weight.item() == -3


def test_trainer_does_not_list_the_callback_as_early_stopping():
    early_stopping = pl.callbacks.EarlyStopping("val_loss")
    trainer = fit_module(CurveModule([0.9] * 2), CutoffCallback(rule=ACT(10)), early_stopping, max_epochs=2)
    assert trainer.early_stopping_callbacks == [early_stopping]


@pytest.mark.parametrize(("metric", "mode"), [(torchmetrics.MeanAbsoluteError, "min"), (torchmetrics.R2Score, "max")])
def test_mode_comes_from_the_logged_metric_object(metric, mode, tmp_path):
    class MetricModule(CurveModule):
        def validation_step(self, *batch):
            self.metric(torch.tensor([0.0, 1.0]), torch.tensor([0.5, 1.0]))
            self.log("val_score", self.metric)

    module = MetricModule()
    module.metric = metric()
    fit_module(module, CutoffCallback("val_score", sweep=tmp_path), max_epochs=2, num_sanity_val_steps=0)
    assert Sweep(tmp_path).mode == mode


def test_new_trainers_in_a_loop_train_one_run():
    module = CurveModule([0.5])
    callback = CutoffCallback("val_loss", max_epochs=9)
    for _ in range(9):
        fit_module(module, callback, max_epochs=1)
    assert (callback.decision.epoch, module.weight.item()) == (4, 4)


class HyperparameterModule(CurveModule):
    def __init__(self, peak, seed=0, hub_token="abc"):
        super().__init__([peak - 0.2, peak, peak - 0.1])
        self.save_hyperparameters()


@pytest.mark.parametrize(
    ("checkpoint_options", "expected_weight"), [({"monitor": "val_loss"}, 2), ({"save_top_k": -1}, 2), ({}, 3)]
)
def test_best_run_has_its_hparams_and_checkpoint(checkpoint_options, expected_weight, tmp_path):
    sweep = Sweep(tmp_path / "runs", mode="max", dry_run=True)
    for peak in 0.5, 0.9, 0.7:
        checkpoint_callback = pl.callbacks.ModelCheckpoint(tmp_path / str(peak), **checkpoint_options)
        fit_module(
            HyperparameterModule(peak),
            CutoffCallback(sweep=sweep),
            checkpoint_callback,
            max_epochs=3,
            enable_checkpointing=True,
        )
    assert (sweep.best.name, sweep.best.params) == ("peak=0.9", {"peak": 0.9, "seed": 0})
    best_module = HyperparameterModule.load_from_checkpoint(sweep.best.checkpoint)
    assert (best_module.hparams.peak, best_module.weight.item()) == (0.9, expected_weight)


def test_unnamed_repeat_keeps_its_identity_on_resume(tmp_path):
    def train_module(seed, crash_epoch=None, **options):
        module = HyperparameterModule(0.9, seed)
        module.crash_epoch = crash_epoch
        callbacks = (
            CutoffCallback(sweep=tmp_path / "runs", repeat=seed, repeats=2),
            create_checkpoint_callback(tmp_path / str(seed)),
        )
        fit_module(module, *callbacks, max_epochs=3, enable_checkpointing=True, **options)

    train_module(0)
    with pytest.raises(InjectedError):
        train_module(1, crash_epoch=3)
    train_module(1, ckpt_path=tmp_path / "1" / "last.ckpt")
    [configuration] = Sweep(tmp_path / "runs").ranking
    assert [(run.repeat, run.state) for run in configuration.runs] == [(0, "finished"), (1, "finished")]


class ManualModule(CurveModule):
    """It takes `step_counts[i]` optimizer steps in batch i of each epoch."""

    def __init__(self, step_counts):
        super().__init__([0.5] * 9)
        self.automatic_optimization = False
        self.step_counts = step_counts

    def training_step(self, batch, batch_idx):
        for _ in range(self.step_counts[batch_idx]):
            self.optimizers().step()
        return {"loss": torch.zeros(2)}


@pytest.mark.parametrize(
    ("module", "callbacks", "train_loader"),
    [
        (ManualModule([2, 2]), [], create_loader(2)),
        (ManualModule([0, 1, 0, 1]), [], create_loader(4)),
        (CurveModule([0.5] * 9), [pl.callbacks.GradientAccumulationScheduler({1: 2, 3: 4})], create_loader(4)),
        (CurveModule([0.5] * 9), [], DataLoader(StreamingDataset(3))),
    ],
)
def test_horizon_is_the_epoch_at_which_max_steps_ends_the_fit(module, callbacks, train_loader):
    sweep = Sweep(monitor="val_loss")
    trainer = fit_module(module, CutoffCallback(sweep=sweep), *callbacks, train_loader=train_loader, max_steps=12)
    assert [(run.state, run.max_epochs) for run in sweep.runs] == [("finished", trainer.current_epoch)]


@pytest.mark.parametrize(("limits", "expected_state"), [({"max_epochs": 9}, "cut"), ({}, "finished")])
def test_max_time_cuts_a_run_unless_it_is_the_only_limit(limits, expected_state):
    sweep = Sweep(mode="max", max_epochs=9)
    fit_module(CurveModule([0.5] * 9), CutoffCallback(sweep=sweep), max_time={"seconds": 0}, min_epochs=2, **limits)
    assert [run.state for run in sweep.runs] == [expected_state]
    assert sweep.best.out is None


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_aborts_the_run(signal_number, request):
    def send_signal(trainer, module):
        if trainer.current_epoch == 1:
            signal.raise_signal(signal_number)

    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    sweep = Sweep(mode="max")
    callbacks = CutoffCallback(sweep=sweep), pl.callbacks.LambdaCallback(on_train_epoch_start=send_signal)
    with pytest.raises(SystemExit):
        fit_module(CurveModule([0.5] * 9), *callbacks, max_epochs=9)
    assert [run.state for run in sweep.runs] == ["aborted"]


@pytest.mark.parametrize("validation_interval", [1, 2])
def test_nan_weights_after_the_last_finite_loss_have_diverged(validation_interval):
    def corrupt_weights(trainer, module, *batch):
        if trainer.current_epoch == 2:
            module.weight.data.fill_(math.nan)

    sweep = Sweep(mode="max")
    callbacks = CutoffCallback(sweep=sweep), pl.callbacks.LambdaCallback(on_train_batch_end=corrupt_weights)
    fit_module(CurveModule([0.9] * 3), *callbacks, max_epochs=3, check_val_every_n_epoch=validation_interval)
    assert [run.state for run in sweep.runs] == ["diverged"]


def test_early_stopping_on_a_non_finite_loss_is_divergence():
    class InfiniteLossModule(CurveModule):
        def on_validation_epoch_end(self):
            self.log("val_nll", [1.0, math.inf][self.current_epoch])

    sweep = Sweep(mode="max")
    callbacks = CutoffCallback(sweep=sweep), pl.callbacks.EarlyStopping("val_nll")
    fit_module(InfiniteLossModule([0.9] * 9), *callbacks, max_epochs=9)
    assert [run.state for run in sweep.runs] == ["diverged"]


class LinearModule(CurveModule):
    """Each step changes its weights. It also has a lazy layer and an infinite parameter, and uses neither."""

    def __init__(self, curve):
        super().__init__(curve)
        self.linear = torch.nn.Linear(4, 4)
        self.lazy = torch.nn.LazyLinear(2)
        self.mask = torch.nn.Parameter(torch.tensor(-math.inf))
        self.validated_outputs = []

    def forward(self):
        return self.linear(torch.ones(4))

    def training_step(self, batch, batch_idx):
        return self().sum()

    def on_validation_epoch_end(self):
        self.validated_outputs.append(self().tolist())


def create_pruning_callback(**options):
    return lambda module: pl.callbacks.ModelPruning("l1_unstructured", [(module.linear, "weight")], **options)


def create_parametrization_callback(module):
    torch.nn.utils.parametrizations.weight_norm(module.linear)
    return pl.callbacks.LambdaCallback(
        on_train_end=lambda *_: torch.nn.utils.parametrize.remove_parametrizations(module.linear, "weight")
    )


@pytest.mark.parametrize("curve", [[0.9, 0.5, 0.5], [0.5, 0.9, 0.5]])
@pytest.mark.parametrize(
    "create_callback",
    [create_pruning_callback(), create_pruning_callback(make_pruning_permanent=False), create_parametrization_callback],
)
def test_best_weights_are_restored_if_parameters_are_renamed(create_callback, curve):
    module = LinearModule(curve)
    callback = CutoffCallback(rule=Plateau(9), restore_best_weights=True)
    fit_module(module, create_callback(module), callback, max_epochs=3, num_sanity_val_steps=0)
    assert module().tolist() == pytest.approx(module.validated_outputs[curve.index(0.9)])
    assert not callback.stopped


def test_weights_of_another_structure_are_not_restored():
    module = CurveModule([0.9, 0.5])
    add_layer = pl.callbacks.LambdaCallback(
        on_train_epoch_end=lambda *_: module.add_module("head", torch.nn.Linear(1, 1))
    )
    with pytest.warns(CutoffWarning, match="changed its structure"):
        fit_module(module, CutoffCallback(rule=Plateau(9), restore_best_weights=True), add_layer, max_epochs=2)
    assert module.weight.item() == 2


def test_hyperparameter_that_cannot_be_stored_is_recorded_by_its_type():
    module = CurveModule([0.5])
    module.hparams.update(lr=0.1, prior=torch.empty(2, device="meta"))
    sweep = Sweep(mode="max")
    fit_module(module, CutoffCallback(sweep=sweep), max_epochs=1)
    assert sweep.runs[0].params == {"lr": 0.1, "prior": "Tensor"}


def test_sharded_weights_diverge_on_all_ranks_and_are_not_restored(tmp_path):
    run_script("lightning_fsdp", tmp_path)
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    assert ranks[0] == ranks[1] == {"epoch": 2, "reason": "diverged", "rejected_parameter": "restore_best_weights"}
