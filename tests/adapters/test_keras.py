import contextlib
import inspect
import math

import numpy as np
import pytest
from support.loops import (  # It selects the backend, so it must precede keras.
    InjectedError,
    KerasLoop,
    X,
    Y,
    run_script,
)

# isort: split
import keras

from cutoff import ACT, CutoffWarning, Plateau, Sweep
from cutoff.metric import infer_mode
from cutoff_adapters.keras import CutoffCallback, TerminateOnThreshold

loop = KerasLoop()


def fit_model(model, callback, y=Y, **options):
    options = {"epochs": 2, "validation_data": (X, y), "verbose": 0, "batch_size": 40} | options
    return len(model.fit(X, y, callbacks=[callback], **options).epoch)


def build_compiled_model(*layers, loss="sparse_categorical_crossentropy", metrics=("accuracy",), learning_rate=0.0):
    model = keras.Sequential(list(layers))
    model.compile(keras.optimizers.SGD(learning_rate), loss, metrics=list(metrics))
    return model


def test_default_options_monitor_a_classifiers_accuracy():
    callback = CutoffCallback()
    assert loop.fit_curve(callback, [0.1] * 12) == 5
    assert (callback.watched, callback.decision.reason) == ("val_accuracy", "act&plateau")
    assert callback.decision.threshold == ACT(10).threshold(5)


def test_default_metric_falls_back_to_the_loss_and_to_the_training_metric():
    callback = CutoffCallback()
    model = build_compiled_model(keras.layers.Dense(1), loss="mse", metrics=[])
    assert fit_model(model, callback, epochs=9, shuffle=False) == 4
    assert callback.watched == "val_loss"
    fit_model(loop.build_model(), callback, validation_data=None)
    assert callback.watched == "accuracy"


@pytest.mark.parametrize("monitor", [None, "val_accuracy"])
def test_one_sigmoid_unit_means_two_classes_even_in_an_unbuilt_model(monitor):
    callback = CutoffCallback(monitor)
    fit_model(
        build_compiled_model(keras.layers.Dense(1, activation="sigmoid"), loss="binary_crossentropy"),
        callback,
        epochs=3,
    )
    assert callback.decision.epoch == 3
    callback = CutoffCallback(monitor, max_epochs=30)
    fit_model(
        build_compiled_model(keras.layers.Dense(1, activation="sigmoid"), loss="binary_crossentropy"),
        callback,
        epochs=1,
    )
    assert callback.decision.threshold == ACT(2).threshold(1)


def test_subclassed_model_requires_n_classes():
    class SubclassedModel(keras.Model):
        def __init__(self):
            super().__init__()
            self.head = keras.layers.Dense(2)
            self.unused = keras.layers.Identity()

        def call(self, x):
            return self.head(x)

    model = SubclassedModel()
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    with pytest.raises(ValueError, match="pass n_classes"):
        fit_model(model, CutoffCallback())
    assert fit_model(model, CutoffCallback(n_classes=2)) == 2


def test_multi_output_model():
    inputs = keras.Input((3,))
    model = keras.Model(inputs, [keras.layers.Dense(n, name=name)(inputs) for name, n in [("a", 3), ("b", 7)]])
    model.compile("sgd", ["sparse_categorical_crossentropy"] * 2, metrics=[["accuracy"], ["accuracy"]])
    default_callback = CutoffCallback()
    head_callback = CutoffCallback("val_b_accuracy", max_epochs=30)
    fit_model(model, default_callback, y=[Y, Y])
    fit_model(model, head_callback, y=[Y, Y])
    assert default_callback.watched == "val_loss"
    assert head_callback.decision.threshold == ACT(7).threshold(2)


def test_vector_metric_is_an_error():
    model = build_compiled_model(keras.layers.Dense(2), loss="mse", metrics=[keras.metrics.F1Score()])
    with pytest.raises(ValueError, match="is a vector"):
        fit_model(model, CutoffCallback("val_f1_score"), y=np.eye(2, dtype="float32")[Y])


def test_epochs_without_validation_do_not_raise():
    callback = CutoffCallback(rule=ACT(10))
    assert loop.fit_curve(callback, [0, 0, 0.9, 0, 0, 0.1, 0], validation_freq=3) == 6


@pytest.mark.parametrize("validation_freq", [1, 2])
def test_misspelt_monitor_is_an_error_at_the_first_validation(validation_freq):
    with pytest.raises(ValueError, match="Did you mean 'val_loss'"):
        loop.fit_curve(
            CutoffCallback("value_loss"), [0.5] * 4, validation_freq=validation_freq, crash_epoch=validation_freq + 1
        )


def test_missing_validation_raises_or_warns():
    with pytest.raises(ValueError, match="'val_loss' was not logged"):
        fit_model(loop.build_model(), CutoffCallback("val_loss"), validation_data=None)
    with pytest.warns(CutoffWarning, match="never saw 'val_loss'"):
        fit_model(loop.build_model(), CutoffCallback("val_loss"), validation_freq=5)


@pytest.mark.parametrize("callback", [CutoffCallback(), TerminateOnThreshold("val_accuracy", 0, 0)])
def test_nan_loss_with_a_finite_accuracy_has_diverged(callback):
    model = loop.build_model()
    model.set_weights([weights * math.nan for weights in model.get_weights()])
    assert loop.fit_curve(callback, [0.9] * 5, model=model) == 1
    assert callback.decision.reason == "diverged"


@pytest.mark.parametrize(("curve", "grace"), [([0.10, 0.12, 0.11, 0.9], 2), ([0.8, 0.9, 0.85], 0)])
def test_best_weights_are_restored_whether_or_not_the_run_is_cut(curve, grace):
    model = loop.build_model()
    weights_by_epoch = []
    weight_recorder = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: weights_by_epoch.append(model.get_weights()[0])
    )
    callback = CutoffCallback(rule=ACT(10), grace=grace, restore_best_weights=True)
    assert loop.fit_curve(callback, curve, model=model, callbacks=[weight_recorder]) == 3
    assert np.array_equal(model.get_weights()[0], weights_by_epoch[1])
    assert not np.array_equal(weights_by_epoch[1], weights_by_epoch[2])


@pytest.mark.parametrize("crash_epoch", [2, 3, 4, 5])
@pytest.mark.parametrize("state_source", ["callback", "sweep", "state_dict"])
def test_resume_gives_the_same_stop(crash_epoch, state_source, tmp_path):
    curve = [0.5, 0.6, 0.55, 0.55, 0.55, 0.55, 0.55, 0.55, 0.55]
    options = {"sweep": tmp_path / "runs", "name": "a"} if state_source == "sweep" else {}
    first, second = (CutoffCallback(rule=Plateau(3), **options) for _ in range(2))
    backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
    with pytest.raises(InjectedError):
        loop.fit_curve(first, curve, crash_epoch=crash_epoch, callbacks=[backup])
    if state_source == "state_dict":
        second.load_state_dict(first.state_dict())
    assert loop.fit_curve(first if state_source == "callback" else second, curve, callbacks=[backup]) == 5


def test_resume_without_state_judges_from_the_first_reported_epoch():
    callback = CutoffCallback(rule=ACT(10))
    assert loop.fit_curve(callback, [0.5] * 6, initial_epoch=3) == 4


def test_a_new_stage_after_a_stop_is_a_new_run():
    callback = CutoffCallback(rule=Plateau(2))
    curve = [0.5, 0.5, 0.5, 0.4, 0.6, 0.7]
    assert loop.fit_curve(callback, curve, epochs=4) == 3
    assert loop.fit_curve(callback, curve, epochs=4, initial_epoch=3) == 4
    assert callback.decision.epoch == 3
    assert loop.fit_curve(callback, curve, epochs=6, initial_epoch=4) == 6


def test_weights_from_before_a_resume_cannot_be_restored():
    options = {"sweep": Sweep(mode="max"), "name": "a", "restore_best_weights": True}
    loop.fit_curve(CutoffCallback(**options), [0.9, 0.5])
    with pytest.warns(CutoffWarning, match="came before this resumed fit"):
        loop.fit_curve(CutoffCallback(**options), [0.9, 0.5, 0.5], initial_epoch=2)


def test_terminate_on_threshold_is_the_hivenas_callback():
    callback = TerminateOnThreshold()
    expected = ("val_sparse_categorical_accuracy", 0.25, 0.25, None)
    assert (callback.monitor, callback.beta, callback.zeta, callback.n_classes) == expected
    for n_classes in 10, 4:
        model = build_compiled_model(
            keras.layers.Dense(n_classes, bias_initializer="zeros"), metrics=["sparse_categorical_accuracy"]
        )
        assert fit_model(model, callback, y=np.arange(40) % n_classes, epochs=20) < 5
        assert callback.n_classes == n_classes
    published = TerminateOnThreshold("val_accuracy", 0.15, 0.25, 10)
    assert [published.get_threshold(epoch) for epoch in (1, 2)] == pytest.approx([0.235, 0.357817], abs=1e-6)
    assert loop.fit_curve(published, [0.3, 0.36, 0.44, 0.9]) == 3
    with pytest.raises(ValueError, match="Did you mean 'val_accuracy'"):
        fit_model(loop.build_model(), TerminateOnThreshold())


def test_tf_keras_batch_hooks_are_disabled():
    hooks = [getattr(CutoffCallback(), f"_implements_{stage}_batch_hooks") for stage in ("train", "test", "predict")]
    assert [hook() for hook in hooks] == [False] * 3


def test_tensorflow_backend_and_keras_tuner(tmp_path):
    """This needs a subprocess, because Keras selects its backend at import."""
    run_script("keras_on_tensorflow", tmp_path, KERAS_BACKEND="tensorflow")
    assert [run.state for run in Sweep(tmp_path / "random").runs] == ["finished", "finished", "cut"]
    hyperband_runs = Sweep(tmp_path / "hyperband").runs
    assert {run.max_epochs for run in hyperband_runs} == {3}
    assert min(run.epochs_trained for run in hyperband_runs) == 1
    executions = Sweep(tmp_path / "executions")
    assert executions.monitor == "val_loss"  # The tuner's objective, although the model has an accuracy.
    assert [[run.repeat for run in configuration.runs] for configuration in executions.ranking] == [[0, 1]] * 2


@pytest.mark.parametrize("is_reused", [True, False])
def test_fits_of_one_epoch_in_a_loop_are_one_run(is_reused, tmp_path):
    def create_callback():
        return CutoffCallback(sweep=tmp_path, name="a", max_epochs=9, rule=Plateau(3))

    model = loop.build_model()
    callback = create_callback()
    for value in [0.5, 0.6] + [0.55] * 7:
        callback = callback if is_reused else create_callback()
        loop.fit_curve(callback, [value], model=model)
        if callback.stopped:
            break
    [run] = Sweep(tmp_path).runs
    assert (run.state, run.curve.epochs.tolist()) == ("cut", [1, 2, 3, 4, 5])


def test_multi_fit_run_restores_best_weights_only_at_its_end():
    model = loop.build_model()
    callback = CutoffCallback(max_epochs=4, rule=Plateau(9), restore_best_weights=True)
    weights = []
    for value in 0.5, 0.7, 0.6, 0.6:
        loop.fit_curve(callback, [value], model=model)
        weights.append(model.get_weights()[0])
    assert [np.array_equal(epoch_weights, weights[1]) for epoch_weights in weights] == [False, True, False, True]


def test_short_fits_of_different_models_are_different_runs():
    sweep = Sweep(mode="max", max_epochs=9, dry_run=True)
    loop.fit_curves(CutoffCallback(sweep=sweep), [[0.5, 0.6]] * 2)
    assert [run.epochs_trained for run in sweep.runs] == [2, 2]


@pytest.mark.parametrize("monitor", ["val_accuracy", "loss"])
def test_float16_overflow_in_one_batch_is_not_divergence(monitor):
    class OverflowDataset(keras.utils.PyDataset):
        epoch = 0

        def __len__(self):
            return 2

        def __getitem__(self, batch):
            return X * (1e6 if (self.epoch, batch) == (2, 0) else 1), Y

    data = OverflowDataset()
    epoch_tracker = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: setattr(data, "epoch", epoch))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, dtype="mixed_float16")])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 8.0), loss, metrics=["accuracy"])
    callbacks = [epoch_tracker, CutoffCallback(monitor, rule=Plateau(9))]
    losses = model.fit(data, validation_data=(X, Y), epochs=5, callbacks=callbacks, verbose=0).history["loss"]
    assert np.isfinite(losses).tolist() == [True, True, False, True, True]


@pytest.mark.parametrize(
    ("metric", "name", "mode"),
    [
        (keras.losses.Dice, "val_dice", "min"),
        (keras.metrics.CosineSimilarity, "val_cosine_similarity", "max"),
        (lambda: keras.metrics.AUC(name="cost"), "val_cost", "max"),
    ],
)
def test_mode_comes_from_the_metric_object(metric, name, mode, tmp_path):
    model = build_compiled_model(keras.layers.Dense(1, "sigmoid"), loss="mse", metrics=[metric()])
    fit_model(model, CutoffCallback(name, sweep=tmp_path), y=Y[:, None].astype("float32"))
    assert Sweep(tmp_path).mode == mode


def test_inferred_mode_never_contradicts_a_keras_metric():
    required_arguments = {"num_classes": 2, "target_class_ids": [0]}
    required_arguments |= dict.fromkeys(["recall", "precision", "sensitivity", "specificity"], 0.5)
    modes = {}
    for _, metric_class in inspect.getmembers(keras.metrics, inspect.isclass):
        if metric_class not in (keras.metrics.Metric, keras.metrics.MeanMetricWrapper):
            parameters = inspect.signature(metric_class).parameters
            metric = metric_class(**{name: value for name, value in required_arguments.items() if name in parameters})
            modes[metric.name] = infer_mode(f"val_{metric.name}"), getattr(metric, "_direction", None)
    assert set(modes.values()) <= {
        ("max", "up"),
        ("min", "down"),
        ("max", None),
        ("min", None),
        (None, None),
        (None, "up"),
    }
    assert {name for name, (mode, _) in modes.items() if mode is None} == {"cosine_similarity", "mean", "sum"}


def test_averaged_weights_that_were_validated_are_restored():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.3, use_ema=True, ema_momentum=0.5), "mse")
    callback = CutoffCallback(rule=Plateau(9), restore_best_weights=True)
    model.fit(
        X, Y, validation_data=(X, 1 - Y), epochs=4, callbacks=[callback, keras.callbacks.SwapEMAWeights()], verbose=0
    )
    assert model.evaluate(X, 1 - Y, verbose=0) == pytest.approx(callback.best_value)


@pytest.mark.parametrize(
    ("filename", "checkpoint_options"),
    [("best.keras", {"save_best_only": True, "monitor": "val_accuracy"}), ("{epoch}.keras", {})],
)
def test_best_run_has_its_params_and_checkpoint(filename, checkpoint_options, tmp_path):
    sweep = Sweep(mode="max", dry_run=True)
    weights = {}
    for learning_rate, peak in (0.3, 0.5), (0.1, 0.9), (0.03, 0.7):
        model = build_compiled_model(keras.Input((3,)), keras.layers.Dense(2, "softmax"), learning_rate=learning_rate)
        checkpoint_callback = keras.callbacks.ModelCheckpoint(
            tmp_path / str(learning_rate) / filename, **checkpoint_options
        )
        callback = CutoffCallback(sweep=sweep, restore_best_weights=True)
        loop.fit_curve(callback, [0.1, peak, 0.2], model=model, callbacks=[checkpoint_callback])
        weights[learning_rate] = model.get_weights()[0]
    best = sweep.best
    assert best.name == "learning_rate=0.1"
    assert best.params.items() >= {"optimizer": "SGD", "learning_rate": 0.1, "batch_size": 40, "parameters": 8}.items()
    assert np.array_equal(keras.saving.load_model(best.checkpoint).get_weights()[0], weights[0.1])


def test_relaunch_without_label_leakage_starts_a_task(tmp_path):
    run_script("keras_label_leakage", tmp_path)
    sweep = Sweep(tmp_path / "runs")
    leaked_value = Sweep(tmp_path / "runs", task="").best.best_value
    assert (sweep.tasks, len(sweep.runs)) == (["", "auto-2"], 4)
    assert sweep.best.state == "finished"
    assert sweep.best.best_value < leaked_value - 0.1


def test_multi_fit_run_without_max_epochs_warns():
    model = loop.build_model()
    callback = CutoffCallback()
    loop.fit_curve(callback, [0.5], model=model)
    with pytest.warns(CutoffWarning, match="pass max_epochs"):
        loop.fit_curve(callback, [0.5], model=model)


def test_interrupted_run_is_aborted_at_once():
    def interrupt_training(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    sweep = Sweep(mode="max")
    callback = CutoffCallback(sweep=sweep)
    with contextlib.suppress(KeyboardInterrupt):
        loop.fit_curve(callback, [0.5] * 3, callbacks=[keras.callbacks.LambdaCallback(interrupt_training)])
    assert [run.state for run in sweep.runs] == ["aborted"]


def test_terminate_on_nan_is_divergence_even_with_finite_weights():
    def compute_infinite_loss(labels, outputs):
        return keras.ops.mean(outputs) + math.inf

    sweep = Sweep(mode="max")
    model = build_compiled_model(keras.Input((3,)), keras.layers.Dense(2), loss=compute_infinite_loss)
    loop.fit_curve(CutoffCallback(sweep=sweep), [0.9] * 3, model=model, callbacks=[keras.callbacks.TerminateOnNaN()])
    assert [run.state for run in sweep.runs] == ["diverged"]


def test_orbax_checkpoint_of_the_best_epoch_is_recorded(tmp_path):
    callback = CutoffCallback(rule=Plateau(9))
    saver = keras.callbacks.OrbaxCheckpoint(tmp_path, monitor="val_accuracy", save_best_only=True)
    loop.fit_curve(callback, [0.5, 0.9, 0.7], callbacks=[saver])
    assert callback.checkpoint == str(tmp_path / "1")
