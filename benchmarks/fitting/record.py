"""Record sweeps of small networks on the CPU, of the kinds that public collections lack.

cd benchmarks
python -m fitting.record OUT

Each task trains all its runs at once, as one batch of perceptrons. The families are strongly annealed runs,
strongly regularised ones, runs with a late onset, sweeps over the number of epochs, and live TPE searches.
"""

import argparse
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optuna
import torch
from optuna.distributions import FloatDistribution
from sklearn.datasets import load_digits, make_classification, make_friedman1
from torch.nn import functional

MAX_WIDTH = 48
BATCH_SIZE = 32
VALIDATION_ROWS = 600
SEARCH_SPACE = {
    "rate": FloatDistribution(2e-4, 1e-1, log=True),
    "decay": FloatDistribution(1e-3, 1.0, log=True),
    "dropout": FloatDistribution(0.0, 0.4),
    "width": FloatDistribution(12, MAX_WIDTH, log=True),
    "momentum": FloatDistribution(0.5, 0.97),
    "warm_up": FloatDistribution(0.0, 0.3),
    "cool_down": FloatDistribution(0.1, 1.0),
    "start_scale": FloatDistribution(0.3, 2.0, log=True),
}


def make_digits(random):
    X, y = load_digits(return_X_y=True)
    order = random.permutation(len(X))
    return X[order] / 8 - 0.6, y[order]


def make_noisy_digits(random):
    X, y = make_digits(random)
    is_mislabeled = (random.uniform(size=len(y)) < 0.3) & (np.arange(len(y)) >= VALIDATION_ROWS)
    return X, np.where(is_mislabeled, random.permutation(y), y)


def make_clusters(random):
    return make_classification(2200, 30, n_informative=10, n_classes=5, n_clusters_per_class=3, random_state=1)


def make_friedman(random):
    X, y = make_friedman1(2000, 12, noise=0.7, random_state=2)
    return 3 * (X - 0.5), (y - y.mean()) / y.std()


def make_teacher(random):
    X = random.standard_normal((40_000, 16))
    hidden = np.tanh(X @ random.standard_normal((16, 24)) / 2)
    y = hidden @ random.standard_normal(24) / 4
    return X, y + random.normal(0, 0.2, len(y))


def make_source_code(random):
    """Return a dataset for predicting the next character of Python source from the previous four."""
    text = np.frombuffer(inspect.getsource(argparse).lower().encode(), np.uint8)
    bytes_by_frequency = np.argsort(-np.bincount(text, minlength=256))
    tokens = np.minimum(np.argsort(bytes_by_frequency)[text], 23)
    windows = np.lib.stride_tricks.sliding_window_view(tokens, 5)
    windows = random.permutation(windows[windows[:, :4].any(axis=1)])
    return np.eye(24)[windows[:, :4]].reshape(len(windows), -1), windows[:, 4]


def make_parity(random):
    X = random.choice([-1.0, 1.0], (20_000, 20))
    return X, (X[:, :4].prod(axis=1) > 0).astype(int)


def make_modular_sum(random):
    pairs = random.permutation(np.indices((37, 37)).reshape(2, -1).T)
    return 3 * np.eye(37)[pairs].reshape(len(pairs), -1), pairs.sum(axis=1) % 37


@dataclass
class TaskSpec:
    """One task. `fixed_params` holds the hyperparameters that it does not search."""

    family: str
    make_dataset: Callable
    epoch_count: int
    step_count: int
    fixed_params: dict
    is_accuracy: bool = False
    run_count: int = 110


BASE_PARAMS = {"dropout": 0.0, "momentum": 0.9, "start_scale": 1.0}
RATE_SEARCH_PARAMS = BASE_PARAMS | {"decay": 0.02, "width": MAX_WIDTH, "warm_up": 0.02}
TASK_SPECS = [
    TaskSpec("annealed", make_teacher, 50, 1500, RATE_SEARCH_PARAMS, run_count=60),
    TaskSpec("annealed", make_teacher, 100, 1500, BASE_PARAMS | {"cool_down": 0.2}),
    TaskSpec("annealed", make_source_code, 40, 1200, RATE_SEARCH_PARAMS, run_count=60),
    TaskSpec("annealed", make_source_code, 60, 1200, BASE_PARAMS | {"cool_down": 1.0}),
    TaskSpec("annealed", make_friedman, 80, 1600, {"dropout": 0.0}),
    TaskSpec("annealed", make_source_code, 25, 1000, {"cool_down": 0.15}, is_accuracy=True),
    TaskSpec("regularised", make_noisy_digits, 40, 1200, {"cool_down": 1.0}),
    TaskSpec("regularised", make_noisy_digits, 60, 1200, {"cool_down": 0.1}, is_accuracy=True),
    TaskSpec("regularised", make_clusters, 50, 2000, {"warm_up": 0.0}),
    TaskSpec("regularised", make_clusters, 100, 2000, {"cool_down": 0.5}, is_accuracy=True),
    TaskSpec("regularised", make_digits, 30, 900, {}),
    TaskSpec("late", make_parity, 50, 1500, {"dropout": 0.0}),
    TaskSpec("late", make_parity, 100, 1000, BASE_PARAMS, is_accuracy=True),
    TaskSpec("late", make_modular_sum, 60, 3000, BASE_PARAMS | {"width": MAX_WIDTH}, is_accuracy=True, run_count=60),
    TaskSpec("late", make_modular_sum, 40, 2400, {"dropout": 0.0}, run_count=60),
    TaskSpec("lengths", make_digits, 60, 1200, {}),
    TaskSpec("lengths", make_clusters, 60, 1500, {"cool_down": 1.0}, is_accuracy=True),
    TaskSpec("lengths", make_friedman, 60, 1200, BASE_PARAMS),
    TaskSpec("searched", make_digits, 30, 600, {}, is_accuracy=True, run_count=80),
    TaskSpec("searched", make_clusters, 40, 1000, {"cool_down": 0.1, "warm_up": 0.0}, run_count=80),
    TaskSpec("searched", make_friedman, 30, 900, {}, run_count=80),
    TaskSpec("searched", make_source_code, 20, 800, BASE_PARAMS, run_count=80),
]


class BatchedMLP:
    """Many networks of two hidden layers, each with its own hyperparameters, trained by AdamW."""

    def __init__(self, params, input_size, output_size):
        self.params = {
            name: torch.tensor([row[name] for row in params]).float()[:, None, None] for name in SEARCH_SPACE
        }
        self.unit_mask = (torch.arange(MAX_WIDTH) < self.params["width"]).float()
        shapes = [(input_size, MAX_WIDTH), (MAX_WIDTH, MAX_WIDTH), (MAX_WIDTH, output_size)]
        scale = self.params["start_scale"]
        self.weights = [torch.randn(len(params), *shape) * scale / shape[0] ** 0.5 for shape in shapes]
        self.biases = [torch.zeros(len(params), 1, shape[1]) for shape in shapes]
        self.tensors = [tensor.requires_grad_() for tensor in self.weights + self.biases]
        self.first_moments = [torch.zeros_like(tensor) for tensor in self.tensors]
        self.second_moments = [torch.zeros_like(tensor) for tensor in self.tensors]

    def compute_outputs(self, X, is_training):
        for layer in range(2):
            mask = self.unit_mask
            if is_training and layer == 0:
                keep_probability = 1 - self.params["dropout"]
                mask = mask * (torch.rand(len(X), MAX_WIDTH) < keep_probability) / keep_probability
            X = torch.relu(X @ self.weights[layer] + self.biases[layer]) * mask
        return X @ self.weights[2] + self.biases[2]

    def update_weights(self, loss, step, fractions):
        gradients = torch.autograd.grad(loss, self.tensors)
        warmup_factor = (fractions / (self.params["warm_up"] + 1e-6)).clamp(max=1)
        cooldown_factor = ((1 - fractions) / self.params["cool_down"]).clamp(0, 1)
        learning_rate = self.params["rate"] * warmup_factor * cooldown_factor
        with torch.no_grad():
            states = zip(self.tensors, gradients, self.first_moments, self.second_moments, strict=True)
            for tensor, gradient, first_moment, second_moment in states:
                first_moment.lerp_(gradient, 1 - self.params["momentum"])
                second_moment.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
                denominator = second_moment.sqrt().add_(1e-8)
                tensor.mul_(1 - learning_rate * self.params["decay"])
                tensor.addcdiv_(first_moment * (-learning_rate * (1 - 0.99**step) ** 0.5), denominator)


def compute_losses(predictions, y):
    if y.is_floating_point():
        return (predictions[..., 0] - y).square().mean(dim=1)
    labels = y.expand(len(predictions), -1)
    return functional.cross_entropy(predictions.transpose(1, 2), labels, reduction="none").mean(1)


def train_runs(spec, X, y, params, lengths):
    """Return each run's validation metric after each epoch."""
    networks = BatchedMLP(params, X.shape[1], 1 if y.is_floating_point() else int(y.max()) + 1)
    steps_per_epoch = spec.step_count // spec.epoch_count
    total_steps = torch.tensor(lengths * steps_per_epoch).float()[:, None, None]
    values = []
    for step in range(1, steps_per_epoch * spec.epoch_count + 1):
        rows = torch.randint(VALIDATION_ROWS, len(X), (BATCH_SIZE,))
        loss = compute_losses(networks.compute_outputs(X[rows], is_training=True), y[rows]).sum()
        networks.update_weights(loss, step, (step - 1) / total_steps)
        if step % steps_per_epoch == 0:
            with torch.no_grad():
                predictions = networks.compute_outputs(X[:VALIDATION_ROWS], is_training=False)
            targets = y[:VALIDATION_ROWS]
            if spec.is_accuracy:
                values.append((predictions.argmax(2) == targets).float().mean(1))
            else:
                values.append(compute_losses(predictions, targets))
    return torch.stack(values, dim=1).numpy()


def record_task(spec, seed):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    X, y = spec.make_dataset(random)
    X = torch.tensor(X).float()
    y = torch.tensor(y).float() if y.dtype.kind == "f" else torch.tensor(y)
    space = {name: values for name, values in SEARCH_SPACE.items() if name not in spec.fixed_params}
    is_searched = spec.family == "searched"
    sampler = optuna.samplers.TPESampler(seed=seed) if is_searched else optuna.samplers.RandomSampler(seed)
    study = optuna.create_study(direction="maximize" if spec.is_accuracy else "minimize", sampler=sampler)
    lengths = np.full(spec.run_count, spec.epoch_count)
    if spec.family == "lengths":
        lengths = spec.epoch_count // random.choice([1, 2, 4, 10], spec.run_count)
    curves = []
    for batch_lengths in np.array_split(lengths, 8 if is_searched else 3):
        trials = [study.ask(space) for _ in batch_lengths]
        values = train_runs(spec, X, y, [spec.fixed_params | trial.params for trial in trials], batch_lengths)
        for trial, curve in zip(trials, values, strict=True):
            study.tell(trial, float(curve.max() if spec.is_accuracy else curve.min()))
        curves.extend(values)
    params = [[*trial.params.values(), length] for trial, length in zip(study.trials, lengths, strict=True)]
    return {
        "values": np.array(curves),
        "lengths": lengths,
        "mode": "max" if spec.is_accuracy else "min",
        "n_classes": 0,
        "params": np.array(params),
        "param_names": [*space, "epochs"],
        "ordered": is_searched,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="output directory for <family>/<task>.npz")
    output_directory = parser.parse_args().out
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for seed, spec in enumerate(TASK_SPECS):
        dataset_name = spec.make_dataset.__name__.removeprefix("make_")
        path = output_directory / spec.family / f"{dataset_name}-{seed}.npz"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path, **record_task(spec, seed))
        print(path, flush=True)


if __name__ == "__main__":
    main()
