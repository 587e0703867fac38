"""What a Keras model and its `fit` reveal: hyperparameters, directions, the class count and the weights."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cutoff_adapters._introspection import return_on_error

_DEFAULT_BATCH_SIZE = 32


def get_optimizer(model: Any) -> Any:
    optimizer = getattr(model, "optimizer", None)
    return getattr(optimizer, "inner_optimizer", optimizer)  # Mixed precision wraps it.


def get_optimizer_params(model: Any) -> dict[str, Any]:
    optimizer = get_optimizer(model)
    return {} if optimizer is None else {"optimizer": type(optimizer).__name__} | _read_optimizer_config(optimizer)


@return_on_error(dict)  # A custom schedule need not implement `get_config`.
def _read_optimizer_config(optimizer: Any) -> dict[str, Any]:
    config = optimizer.get_config()
    return {key: _simplify_value(value) for key, value in config.items() if key != "name" and value is not None}


def _simplify_value(value: Any) -> Any:
    if isinstance(value, Mapping) and "class_name" in value:  # A schedule.
        config = value.get("config")
        return {"schedule": value["class_name"]} | (dict(config) if isinstance(config, Mapping) else {})
    is_float = isinstance(value, float) or getattr(value, "dtype", None) == "float32"
    return float(f"{value:.7g}") if is_float else value  # The variable is a float32: 0.1 reads 0.10000000149.


@return_on_error(dict)
def get_size_params(model: Any, fit_arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the batch size, the model's size and its dropout rates."""
    data = fit_arguments.get("x")
    is_in_memory = hasattr(data, "shape") or isinstance(data, list | tuple | dict)
    default_batch_size = _DEFAULT_BATCH_SIZE if is_in_memory else getattr(data, "batch_size", None)
    layers = getattr(model, "layers", [])
    widths = [getattr(layer, "units", None) or getattr(layer, "filters", None) for layer in layers]
    rates = [layer.rate for layer in layers if "Dropout" in type(layer).__name__ and hasattr(layer, "rate")]
    params = {
        "batch_size": fit_arguments.get("batch_size") or default_batch_size,
        "parameters": model.count_params() if model.built else None,
        "units": None if model.built else [width for width in widths if width],
        "dropout": rates[0] if len(set(rates)) == 1 else rates,
    }
    return {key: value for key, value in params.items() if value not in (None, [])}


@return_on_error(bool)
def is_trained(model: Any) -> bool:
    optimizer = getattr(model, "optimizer", None)
    return optimizer is not None and int(optimizer.iterations.numpy()) > 0


def has_loss_scaling(model: Any) -> bool:
    return hasattr(getattr(model, "optimizer", None), "inner_optimizer")


@return_on_error(bool)
def has_nonfinite_weights(model: Any) -> bool:
    return not all(np.isfinite(weights).all() for weights in model.get_weights())


def restore_weights(model: Any, weights: list[Any]) -> bool:
    """Set all of `weights`, or return False and set none if the model has changed its structure."""
    is_compatible = [tuple(each.shape) for each in model.weights] == [np.shape(each) for each in weights]
    if is_compatible:
        model.set_weights(weights)
    return is_compatible


@return_on_error(lambda: None)
def get_metric_mode(model: Any, name: str) -> str | None:
    """Return the direction that the metric's object states, as Keras's own `EarlyStopping` reads it."""
    prefixes = ["", *(f"{head}_" for head in getattr(model, "output_names", None) or [])]
    for metric in _iterate_metrics(model):
        if name.removeprefix("val_") in (prefix + metric.name for prefix in prefixes):
            return {"up": "max", "down": "min"}.get(getattr(metric, "_direction", ""))
    return None


def _iterate_metrics(container: Any) -> Iterator[Any]:
    for metric in getattr(container, "metrics", []):
        yield metric
        yield from _iterate_metrics(metric)


@return_on_error(lambda: None)
def count_classes(model: Any, name: str) -> int | None:
    """A model that is not built yet gets a valid placeholder. It is asked again at its first report."""
    if "binary" in name or not model.built:
        return 2
    shape = getattr(model, "output_shape", None)  # A subclassed model has none.
    if isinstance(shape, list):
        heads = zip(model.output_names, shape, strict=False)
        shapes = [head_shape for head, head_shape in heads if name.removeprefix("val_").startswith(f"{head}_")]
        shape = shapes[0] if len(shapes) == 1 else None
    return max(2, shape[-1]) if isinstance(shape, tuple) and shape[-1] else None
