"""Train the network by gradient descent on the expected cost of a sweep.

Each run is cut once its worth falls below a logistic random variable, which makes the cost differentiable in the
weights. Cutting the best run is rare, so an auxiliary head also forecasts how much of its gap each run later gains,
for which every comparison has a label. Only the worth head is exported.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from cutoff.rules.outpaced.network import Network
from fitting.costs import Dataset

_BATCH_SIZE = 1500  # In runs.
_GAIN_THRESHOLDS = torch.tensor([0.3, 0.7, 1.0, 2.0])  # Fractions of the gap.


class TrainingConfig(NamedTuple):
    hidden_size: int = 48
    ensemble_size: int = 3
    step_count: int = 2200
    # Of compute, regret, cutting the best run and lowering the baseline.
    cost_weights: tuple[float, ...] = (1.0, 10.0, 0.63, 0.15)
    weight_decay: float = 7e-5
    forecast_weight: float = 0.1
    is_forecast_only: bool = False  # Only the auxiliary loss trains the hidden layer.
    masked_features: tuple[int, ...] = ()


def fit_ensemble(dataset: Dataset, config: TrainingConfig, seed: int = 0) -> Network:
    """Return the mean of several fits as one wider network, which has less variance on unseen sweeps than each."""
    members = [_fit_network(dataset, config, seed + index) for index in range(config.ensemble_size)]
    return Network(
        hidden_weights=np.concatenate([member.hidden_weights for member in members]),
        hidden_bias=np.concatenate([member.hidden_bias for member in members]),
        output_weights=np.concatenate([member.output_weights for member in members]) / len(members),
        linear_weights=np.mean([member.linear_weights for member in members], axis=0),
        bias=float(np.mean([member.bias for member in members])),
    )


def compute_expected_costs(worths: torch.Tensor, costs: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Return each run's expected cost. `mask` scatters the comparisons into a padded array of runs x rungs."""
    min_worths = torch.full(mask.shape, 30.0).masked_scatter(mask, worths).cummin(dim=1).values
    cut_cdf = torch.sigmoid(-min_worths)
    cut_probabilities = torch.diff(cut_cdf, dim=1, prepend=torch.zeros(len(cut_cdf), 1))
    return (cut_probabilities * torch.zeros(mask.shape).masked_scatter(mask, costs)).sum(dim=1)


def _fit_network(dataset: Dataset, config: TrainingConfig, seed: int) -> Network:
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    sample = dataset.features[:: 1 + len(dataset.features) // 100_000].astype(float)
    mean = sample.mean(axis=0)
    scale = 1 / (sample.std(axis=0) + 0.05)
    scale[list(config.masked_features)] = 0
    costs = dataset.effects @ np.float32(config.cost_weights)
    # Importance sampling favors the runs with the largest absolute cost.
    probabilities = dataset.weights * np.sqrt(np.maximum.reduceat(np.abs(costs), dataset.offsets[:-1]) + 1e-9)
    probabilities /= probabilities.sum()
    cumulative = probabilities.cumsum()[:-1]
    lengths = np.diff(dataset.offsets)

    feature_count = len(mean)
    hidden = torch.nn.Linear(feature_count, config.hidden_size)
    worth_head = torch.nn.Linear(feature_count + config.hidden_size, 1)
    forecast_head = torch.nn.Linear(config.hidden_size, len(_GAIN_THRESHOLDS))
    torch.nn.init.zeros_(worth_head.weight)
    torch.nn.init.ones_(worth_head.bias)
    layers = torch.nn.ModuleList([hidden, worth_head, forecast_head])
    optimizer = torch.optim.Adam(layers.parameters(), betas=(0.9, 0.99))
    for step in range(config.step_count):
        optimizer.param_groups[0]["lr"] = 0.03 * min(1, (step + 1) / 30, 1.5 * (1 - step / config.step_count))
        batch = np.searchsorted(cumulative, (np.arange(_BATCH_SIZE) + random.random(_BATCH_SIZE)) / _BATCH_SIZE)
        positions = np.arange(lengths[batch].max())
        mask = positions < lengths[batch, None]
        rows = (dataset.offsets[batch, None] + positions)[mask]
        features = torch.from_numpy((dataset.features[rows] - np.float32(mean)) * np.float32(scale))
        activations = torch.tanh(hidden(features))
        head_inputs = (0 * features, activations.detach()) if config.is_forecast_only else (features, activations)
        worths = worth_head(torch.cat(head_inputs, dim=1))[:, 0]
        weights = torch.from_numpy(np.float32(dataset.weights[batch] / probabilities[batch]))
        expected_costs = compute_expected_costs(worths, torch.from_numpy(costs[rows]), torch.from_numpy(mask))
        loss = (weights * expected_costs).mean()
        if config.forecast_weight and config.hidden_size:
            labels = (torch.from_numpy(dataset.gains[rows])[:, None] >= _GAIN_THRESHOLDS).float()
            forecast_loss = functional.binary_cross_entropy_with_logits(forecast_head(activations), labels)
            loss = loss + config.forecast_weight * forecast_loss
        loss = loss + config.weight_decay / 2 * (hidden.weight.square().sum() + worth_head.weight.square().sum())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return export_network(hidden, worth_head, mean, scale)


def export_network(hidden: torch.nn.Linear, head: torch.nn.Linear, mean: np.ndarray, scale: np.ndarray) -> Network:
    """Return the network for raw features, of layers that were fitted to `(features - mean) * scale`."""
    feature_count = len(mean)
    hidden_weights = _convert_to_array(hidden.weight) * scale
    linear_weights = _convert_to_array(head.weight)[0, :feature_count] * scale
    return Network(
        hidden_weights=hidden_weights,
        hidden_bias=_convert_to_array(hidden.bias) - hidden_weights @ mean,
        output_weights=_convert_to_array(head.weight)[0, feature_count:],
        linear_weights=linear_weights,
        bias=float(_convert_to_array(head.bias)[0] - linear_weights @ mean),
    )


def _convert_to_array(parameter: torch.Tensor) -> np.ndarray:
    return parameter.detach().numpy().astype(float)


def write_weights(network: Network, feature_names: tuple[str, ...], path: Path) -> None:
    """Write a line for each key, and for each hidden unit's weights."""
    arrays = {name: np.round(value, 4).tolist() for name, value in network._asdict().items()}
    stored = {"features": feature_names} | arrays
    text = ",\n".join(f'"{name}": {json.dumps(value)}' for name, value in stored.items())
    path.write_text("{\n" + text.replace("], [", "],\n[") + "\n}\n")
