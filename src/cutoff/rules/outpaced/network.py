"""The network that maps features to worth. Its fitted weights are in `weights.json`."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cutoff.curve import FloatArray
from cutoff.errors import FormatError
from cutoff.rules.outpaced.features import FEATURE_NAMES

WEIGHTS_FILE = Path(__file__).with_name("weights.json")


class Network(NamedTuple):
    """`linear_weights` . x + `output_weights` . tanh(`hidden_weights` x + `hidden_bias`) + `bias`"""

    hidden_weights: FloatArray
    hidden_bias: FloatArray
    output_weights: FloatArray
    linear_weights: FloatArray
    bias: float


def predict_utility(network: Network, features: FloatArray) -> float:
    """Return the expected gain of further training minus its cost. By default a run is cut below 0."""
    hidden = np.tanh(network.hidden_weights.dot(features) + network.hidden_bias)
    return float(network.linear_weights.dot(features) + network.output_weights.dot(hidden)) + network.bias


@functools.cache
def load_network(path: Path = WEIGHTS_FILE, feature_names: tuple[str, ...] = FEATURE_NAMES) -> Network:
    stored = json.loads(path.read_bytes())
    if tuple(stored["features"]) != feature_names:
        raise FormatError(f"The weights in {path} are for other features: refit them with benchmarks/fitting.")
    arrays = {name: np.array(stored[name]) for name in Network._fields if name != "bias"}
    return Network(**arrays, bias=float(stored["bias"]))
