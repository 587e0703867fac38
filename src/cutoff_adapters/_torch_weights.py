"""The weights of a torch module: whether they have diverged, and how a copy of them is restored.

Nothing here starts a collective, so one rank can call it alone.
"""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from cutoff_adapters._introspection import has_class_named, return_on_error

type Weights = dict[str, Any]


class DivergenceDetector:
    """A finite loss proves nothing: it predates the last step, and the Hugging Face `Trainer` filters its own."""

    def __init__(self, module: Any) -> None:
        # A healthy model can hold infinite constants, or parameters that it neither initializes nor uses.
        self._initial_count = _count_nonfinite_parameters(module)

    def has_diverged(self, module: Any, losses: Iterable[Any]) -> bool:
        """A non-finite loss alone is no divergence either, because mixed precision skips such a batch."""
        tolerated_count = 0 if any(map(is_nonfinite, losses)) else self._initial_count
        return _count_nonfinite_parameters(module) > tolerated_count


@return_on_error(bool)
def is_nonfinite(value: Any) -> bool:
    """Tell whether a number, or this rank's shard of a tensor, has a NaN or an infinity."""
    return not torch.as_tensor(_get_local_shard(value)).isfinite().all()


def _get_local_shard(value: Any) -> Any:
    if has_class_named(value, "DTensor"):
        return value.to_local()
    return getattr(value, "ds_tensor", value)  # Under DeepSpeed's ZeRO-3 the parameter itself is empty.


def _count_nonfinite_parameters(module: Any) -> int:
    return sum(is_nonfinite(parameter) for parameter in module.parameters() if parameter.requires_grad)


def has_sharded_parameters(module: Any) -> bool:
    """Tell whether FSDP, tensor parallelism or ZeRO-3 has split the module's parameters among the ranks."""
    if any(has_class_named(part, "FullyShardedDataParallel", "FSDPModule") for part in module.modules()):
        return True
    return any(_get_local_shard(parameter) is not parameter for parameter in module.parameters())


def _get_initialized_state(module: Any) -> Weights:
    return {name: value for name, value in module.state_dict().items() if not is_lazy(value)}


def copy_weights(module: Any) -> Weights:
    return {
        name: value.detach().to("cpu", copy=True) if isinstance(value, torch.Tensor) else copy.deepcopy(value)
        for name, value in _get_initialized_state(module).items()
    }


def restore_weights(module: Any, weights: Weights) -> bool:
    """Load all of `weights`, or return False and load none if the module has changed its structure."""
    current = _get_initialized_state(module)
    weights = _convert_pruned_weights(weights, current)
    if _get_shapes(weights) != _get_shapes(current):
        return False
    module.load_state_dict(weights, strict=False)  # A module may leave frozen weights out of its `state_dict`.
    return True


def _get_shapes(weights: Weights) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in weights.items()}


def _list_pruned_names(weights: Weights) -> set[str]:
    return {name.removesuffix("_orig") for name in weights if name.endswith("_orig")} & {
        name.removesuffix("_mask") for name in weights if name.endswith("_mask")
    }


def _convert_pruned_weights(saved: Weights, current: Weights) -> Weights:
    """Pruning replaces `weight` with `weight_orig` and `weight_mask` until it is made permanent."""
    converted = dict(saved)
    for name in _list_pruned_names(saved) & current.keys():
        converted[name] = converted.pop(f"{name}_orig") * converted.pop(f"{name}_mask")
    for name in _list_pruned_names(current) & saved.keys():
        converted[f"{name}_mask"] = torch.ones_like(saved[name])
        converted[f"{name}_orig"] = converted.pop(name)
    return converted
