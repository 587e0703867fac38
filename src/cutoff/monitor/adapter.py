"""The interface that all adapters share. `define_adapter` adds it to a class whose only base is its framework's."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, dataclass_transform

from cutoff.decision import Decision
from cutoff.errors import RunError
from cutoff.migrations import FORMAT, migrate_adapter_pickle
from cutoff.monitor.context import FitContext
from cutoff.monitor.factory import RunFactory, copy_options
from cutoff.monitor.options import AdapterOptions
from cutoff.monitor.training import TrainingMonitor
from cutoff.run import PathLike
from cutoff.storage import resolve_directory


class Adapter(AdapterOptions):
    """The options as plain attributes, and the results of `training`, which monitors the current or last fit."""

    def __post_init__(self) -> None:
        self.initialize_adapter()

    def initialize_adapter(self, *, can_get_mode: bool = True) -> None:
        # The path is resolved now, because workers may have another working directory.
        is_path = isinstance(self.sweep, str | os.PathLike) and self.sweep != ""
        self.sweep_directory = resolve_directory(self.sweep) if is_path else None  # type: ignore[arg-type]
        self.training = TrainingMonitor(self.create_factory())
        self.training.factory.validate_early(can_get_mode=can_get_mode)

    def resolve_options(self) -> dict[str, Any]:
        """Return the options that the adapter converts, such as a `monitor` that needs a prefix."""
        return {}

    def create_factory(self, **overrides: Any) -> RunFactory:
        options = copy_options(self, {"sweep": self.sweep_directory or self.sweep} | self.resolve_options() | overrides)
        # The adapter of a tuning framework has the option `compare`, and creates a sweep where the user gives none.
        return RunFactory(options, compares=options.sweep is not None or getattr(self, "compare", False))

    def start_fit(self, context: FitContext, **overrides: Any) -> None:
        """Replace `training`. `overrides` replace the user's options for this fit."""
        previous = self.training
        self.training = TrainingMonitor(self.create_factory(**overrides))
        self.training.start_fit(context, previous)

    def reset_training(self, state: Mapping[str, Any]) -> None:
        """Replace `training` with one that holds `state`."""
        training = TrainingMonitor.from_state_dict(self.training.factory, state)
        self.training.abandon_fit()
        self.training = training

    @property
    def decision(self) -> Decision | None:
        """The last decision."""
        return self.training.decision

    @property
    def watched(self) -> str | None:
        """The name of the monitored metric."""
        return self.training.metric

    @property
    def horizon(self) -> float | None:
        """The length of a full run."""
        return self.training.horizon

    @property
    def stopped(self) -> bool:
        return self.training.stopped

    @property
    def best_epoch(self) -> float | None:
        return self.training.best_epoch

    @property
    def best_value(self) -> float | None:
        return None if self.training.run is None else self.training.run.best_value

    @property
    def checkpoint(self) -> str | None:
        """The path of the best weights. Set it after a fit to tell the sweep where you have saved the model."""
        return None if self.training.run is None else self.training.run.checkpoint

    @checkpoint.setter
    def checkpoint(self, path: PathLike) -> None:
        if self.training.run is None:
            raise RunError("This callback has no run yet: set checkpoint after the fit, on the callback that ran.")
        self.training.run.checkpoint = path

    def state_dict(self) -> dict[str, Any]:
        """Return the observations as plain data, for a checkpoint. It is empty before the first fit."""
        return self.training.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load the state that the next fit continues from. An empty one discards the last fit."""
        self.reset_training(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        """Fields with `init=False` belong to one fit in one process, as the model does, and are not stored."""
        transient = {"training", "sweep_directory", *_get_defaults(self, is_option=False)}
        return {
            "format": FORMAT,
            "attributes": {name: value for name, value in vars(self).items() if name not in transient},
            "directory": self.sweep_directory and str(self.sweep_directory),
            "fit": self.training.export_fit(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_adapter_pickle(state, _get_defaults(self, is_option=True))
        vars(self).update(state["attributes"] | _get_defaults(self, is_option=False))
        self.sweep_directory = state["directory"] and Path(state["directory"])
        self.training = TrainingMonitor(self.create_factory())
        self.training.import_fit(state["fit"])


def _get_defaults(adapter: Adapter, *, is_option: bool) -> dict[str, Any]:
    fields = [field for field in dataclasses.fields(adapter) if field.init == is_option]
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default for field in fields
    }


# As a base class, this tells type checkers what `define_adapter` adds.
if TYPE_CHECKING:
    AdapterType = Adapter
else:
    AdapterType = object


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(dataclasses.field,))
def define_adapter[Class](cls: type[Class]) -> type[Class]:
    """Make `cls` a dataclass with the fields of `AdapterOptions`, and the members of `Adapter` that it lacks."""
    options = dataclasses.fields(AdapterOptions)
    cls.__annotations__ = {option.name: option.type for option in options} | cls.__annotations__
    members = {option.name: dataclasses.field(default=option.default, kw_only=option.kw_only) for option in options}
    members |= {name: member for name, member in vars(Adapter).items() if isinstance(member, FunctionType | property)}
    for name in members.keys() - vars(cls).keys():
        setattr(cls, name, members[name])
    return dataclasses.dataclass(eq=False, kw_only=True)(cls)
