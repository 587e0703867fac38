"""Fit the weights of the sweep's rule, and cross-validate network configurations on held-out families.

cd benchmarks
python -m fitting.record OWN
python -m fitting.fit_rule DATA OWN --write
python -m fitting.fit_rule DATA OWN --compare
"""

import argparse
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import recorded
import torch

from cutoff.rules.outpaced.features import FEATURE_NAMES
from cutoff.rules.outpaced.network import WEIGHTS_FILE, Network
from fitting import augmentation, compiled, costs, synthetic, training
from fitting.costs import Dataset
from fitting.training import TrainingConfig, write_weights

SYNTHETIC = "synthetic"
OWN_FAMILIES = ("annealed", "late", "lengths", "regularised", "searched")
# The weight of each family in fitting. The default is 1.
FAMILY_WEIGHTS = {SYNTHETIC: 3.5, "algoperf": 1.4, recorded.REINFORCEMENT_LEARNING: 0.4}
FAMILY_WEIGHTS |= dict.fromkeys(OWN_FAMILIES, 0.6)
# Similar families are held out together.
HOLDOUT_GROUPS = [
    ("algoperf", "schedules"),
    ("deepobs", "stepback", "taskset"),
    ("baker", "nmtlc", "quicktune"),
    ("lcbench", "recipes", "boosting", recorded.REINFORCEMENT_LEARNING),
]
TEST_SEED = 1  # Samples sweeps that nothing was tuned on.
SMALL_CONFIG = TrainingConfig(ensemble_size=1, hidden_size=32, step_count=1000)
ABLATIONS = {
    "One smaller network": SMALL_CONFIG,
    "A forecast of the gain, then a linear rule": SMALL_CONFIG._replace(is_forecast_only=True, forecast_weight=0.5),
    "Linear": SMALL_CONFIG._replace(hidden_size=0),
    "Without hyperparameters": SMALL_CONFIG._replace(
        masked_features=tuple(
            index for index, name in enumerate(FEATURE_NAMES) if "similar" in name or "params" in name
        )
    ),
}


def collect_dataset(tasks: Iterable[recorded.Task], network: Network, random: np.random.Generator) -> Dataset:
    datasets = [costs.build_dataset(task, network, random) for task in tasks]
    return costs.merge_datasets(datasets, [1.0] * len(datasets))


def collect_round(
    network: Network, families: dict, sweep_count: int, random: np.random.Generator
) -> dict[str, Dataset]:
    synthetic_tasks = (synthetic.generate_task(random) for _ in range(6 * sweep_count))
    datasets = {SYNTHETIC: collect_dataset(synthetic_tasks, network, random)}
    for family, tasks in families.items():
        sampled = (tasks[random.integers(len(tasks))] for _ in range(sweep_count))
        augmented = (augmentation.perturb_task(task, random) if random.uniform() < 0.6 else task for task in sampled)
        datasets[family] = collect_dataset(augmented, network, random)
    return datasets


def collect_all_rounds(families: dict, sweep_count: int, random: np.random.Generator) -> dict[str, Dataset]:
    """Alternate simulation and fitting, because a run's features depend on which of its peers were cut."""
    feature_count = len(FEATURE_NAMES)
    network = Network(np.zeros((1, feature_count)), np.zeros(1), np.zeros(1), np.zeros(feature_count), 1.0)
    for count in (sweep_count // 100, sweep_count // 10):
        datasets = collect_round(network, families, count, random)
        network = fit_families(datasets, TrainingConfig(hidden_size=16, ensemble_size=1, step_count=600))
    first = collect_round(network, families, sweep_count, random)
    second = collect_round(fit_families(first, TrainingConfig()), families, sweep_count, random)
    # With data from one policy only, the network would treat the number of uncut runs as a property of the task.
    return {name: costs.merge_datasets([first[name], second[name]], [1.0, 1.0]) for name in first}


def calibrate_network(network: Network) -> Network:
    """Lower the worth while most runs are still training.

    Each cut's cost is computed independently, so when all runs train at once, overlapping losses are each counted.
    """
    linear_weights = network.linear_weights.copy()
    linear_weights[FEATURE_NAMES.index("running_count")] -= 0.25
    linear_weights[FEATURE_NAMES.index("peer_count")] += 0.25
    return network._replace(linear_weights=linear_weights, bias=network.bias - 1.0)


def fit_families(datasets: dict[str, Dataset], config: TrainingConfig) -> Network:
    weights = [FAMILY_WEIGHTS.get(name, 1.0) for name in datasets]
    return training.fit_ensemble(costs.merge_datasets(list(datasets.values()), weights), config)


def fit_holdout_networks(datasets: dict[str, Dataset], config: TrainingConfig) -> dict[str, Network]:
    """Return for each family a network that was fitted without its group."""
    networks = {}
    for group in HOLDOUT_GROUPS:
        others = {name: dataset for name, dataset in datasets.items() if name not in group}
        networks |= dict.fromkeys(group, calibrate_network(fit_families(others, config)))
    return networks


def train_with_network(sweep: recorded.Task, worker_count: int, network: Network) -> np.ndarray:
    return compiled.simulate_sweep(sweep, worker_count, network)[0]


def print_rows(title: str, networks: dict, families: dict, directory: Path, scenarios: Iterable[str]) -> None:
    """Print a Markdown row for each scenario. Each family is simulated with its entry of `networks`."""
    for scenario in scenarios:
        by_family = {}
        for family, tasks in families.items():
            trainer = partial(train_with_network, network=networks[family])
            by_family[family] = recorded.evaluate_family(family, tasks, scenario, trainer, seed=TEST_SEED)
        compute, regret, kept = metrics = recorded.average_families(by_family)
        pruner_metrics = list(map(recorded.average_families, recorded.load_pruner_metrics(directory, scenario)))
        speedup = recorded.compute_speedup(metrics, pruner_metrics)
        details = ", ".join(f"{family} {row[0]:.2f}/{row[2]:.2f}" for family, row in by_family.items())
        line = f"| {title} | {scenario} | {compute:.3f} | {regret:.4f} | {kept:.3f} | {speedup:.2f} | {details} |"
        print(line, flush=True)


def compare_configs(datasets: dict[str, Dataset], families: dict, directory: Path) -> None:
    print("| Design | Scenario | Compute | Regret | Kept | Lead | Compute/kept by family |\n" + "|---" * 7 + "|")
    networks = fit_holdout_networks(datasets, TrainingConfig())
    print_rows("The shipped design", networks, families, directory, recorded.SCENARIOS)
    for title, config in ABLATIONS.items():
        print_rows(title, fit_holdout_networks(datasets, config), families, directory, ["sequential"])
    networks = fit_holdout_networks({family: datasets[family] for family in families}, SMALL_CONFIG)
    print_rows("Fitted to public sweeps only", networks, families, directory, ["sequential"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="directory of <family>/<task>.npz, with peers.json")
    parser.add_argument("own", type=Path, help="the output directory of record.py")
    parser.add_argument("--write", action="store_true", help="fit on all families, and replace weights.json")
    parser.add_argument("--compare", action="store_true", help="evaluate configurations on each held-out group")
    parser.add_argument("--sweeps", type=int, default=2000, help="sweeps to simulate for each family")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    families = recorded.load_families(arguments.data, arguments.own)
    datasets = collect_all_rounds(families, arguments.sweeps, np.random.default_rng(0))
    if arguments.write:
        write_weights(calibrate_network(fit_families(datasets, TrainingConfig())), FEATURE_NAMES, WEIGHTS_FILE)
    if arguments.compare:
        compare_configs(datasets, recorded.load_families(arguments.data), arguments.data)


if __name__ == "__main__":
    main()
