"""The options that every adapter takes."""

import os
from dataclasses import KW_ONLY, dataclass
from typing import Any

from cutoff.rules import Rule
from cutoff.sweep import Sweep


@dataclass(eq=False)
class AdapterOptions:
    """An option that is None comes from the `Sweep`, else from the framework.

    Args:
        monitor: The metric's name. By default the validation accuracy, else the validation loss.
        mode: "max" or "min", where neither the framework nor the metric's name gives it.
        rule: A rule in place of the default one. With a sweep it applies in addition to the comparison.
        sweep: A directory or a `Sweep`, whose other runs set the threshold.
        task: The name of the data and code. Runs of different tasks are not compared.
        name: The run's name in the sweep. The same name resumes that run.
        params: The run's hyperparameters, in addition to those that the framework knows.
        repeat: The fold or seed, where a configuration is trained several times.
        repeats: The number of folds or seeds of each configuration.
        max_epochs: The length of a full run, where the framework does not give it.
        n_classes: The class count for the default rule on an accuracy. With a sweep that rule then applies too.
        strictness: How readily a sweep cuts: "careful", "balanced", "aggressive" or a number from 0 to 1.
        grace: No run is cut within this many epochs.
        patience: The number of consecutive misses that a cut requires.
        dry_run: Report where the run would stop, and stop nothing.
        verbose: Print one sentence at a stop.
    """

    monitor: str | None = None
    _: KW_ONLY
    mode: str | None = None
    rule: Rule | None = None
    sweep: str | os.PathLike | Sweep | None = None  # type: ignore[type-arg]  # LightningCLI rejects PathLike[str].
    task: str | None = None
    name: str | None = None
    params: dict[str, Any] | None = None
    repeat: int | str | None = None
    repeats: int | None = None
    max_epochs: float | None = None
    n_classes: int | None = None
    strictness: str | float | None = None
    grace: float | None = None
    patience: int | None = None
    dry_run: bool | None = None
    verbose: bool = True
