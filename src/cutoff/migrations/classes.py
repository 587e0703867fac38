"""The class paths that old pickles name and that no longer exist."""

import functools
import pkgutil
import sys
from types import ModuleType
from typing import Any, Self

MOVED_CLASSES = {
    "cutoff.lvq.glvq:GLVQ": "cutoff.lvq.models:GLVQ",
    "cutoff.lvq.gmlvq:GMLVQ": "cutoff.lvq.models:GMLVQ",
    "cutoff.lvq.gmlvq:LGMLVQ": "cutoff.lvq.models:LGMLVQ",
    "cutoff.lvq.objective:GeneralizedLearningObjective": "cutoff.lvq.objectives:GeneralizedLearningObjective",
    "cutoff.lvq.objective:ObjectiveBaseClass": "cutoff.lvq.objectives:ObjectiveBaseClass",
    "cutoff.lvq.solver:DivergenceError": "cutoff.lvq.solvers:DivergenceError",
    "cutoff.lvq.solver:History": "cutoff.lvq.solvers.loop:FitRecord",
    "cutoff.lvq.solver:SteepestGradientDescent": "cutoff.lvq.solvers:SteepestGradientDescent",
    "cutoff.lvq.solvers.adam:AdaptiveMomentEstimation": "cutoff.lvq.solvers:AdaptiveMomentEstimation",
    "cutoff.lvq.solvers.bfgs:BroydenFletcherGoldfarbShanno": "cutoff.lvq.solvers:BroydenFletcherGoldfarbShanno",
    "cutoff.lvq.solvers.bfgs:_bfgs": "cutoff.lvq.solvers.dense_bfgs:_minimize_bfgs",  # A solver instance's `method`.
    "cutoff.lvq.solvers.steepest:SteepestGradientDescent": "cutoff.lvq.solvers:SteepestGradientDescent",
    "cutoff.lvq.solvers.waypoint:WaypointGradientDescent": "cutoff.lvq.solvers:WaypointGradientDescent",
    "cutoff.lvq.spectrum:LatestSpectrum": "cutoff.migrations.lvq:LegacySpectrumCache",
    "cutoff.lvq.spectrum:Spectrum": "cutoff.migrations.lvq:LegacySpectrum",
    "cutoff.policy:Settings": f"{__name__}:LegacyObject",
    "cutoff.record:Origin": f"{__name__}:LegacyTuple",
    "cutoff.record:Record": f"{__name__}:LegacyObject",
    "cutoff.sweep.roster:Mark": f"{__name__}:LegacyTuple",
    "cutoff.watch:Watcher": "cutoff:Watcher",
    "cutoff.watch.watcher:Watcher": "cutoff:Watcher",
    "cutoff.watcher:Watcher": "cutoff:Watcher",
}


class LegacyObject:
    """Holds the attributes of a removed class until the object that contains it migrates them."""

    def __setstate__(self, state: Any) -> None:
        vars(self).update(get_pickled_attributes(state))


class LegacyTuple(tuple[Any, ...]):
    """The same for a removed named tuple."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


def get_pickled_attributes(state: Any) -> dict[str, Any]:
    """Return the attributes in a pickled state, which is a pair for a class that had `__slots__`."""
    return dict(state[1] if isinstance(state, tuple) else state)


def register_moved_classes() -> None:
    """Let `pickle` find each old path. An old module must be either imported by now, or removed."""
    for module_name in {path.partition(":")[0] for path in MOVED_CLASSES}:
        module = sys.modules.setdefault(module_name, ModuleType(module_name))
        vars(module)["__getattr__"] = functools.partial(_resolve_class, module_name)


def _resolve_class(module_name: str, name: str) -> Any:
    if f"{module_name}:{name}" not in MOVED_CLASSES:
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
    return pkgutil.resolve_name(MOVED_CLASSES[f"{module_name}:{name}"])
