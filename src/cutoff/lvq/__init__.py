"""Learning vector quantization: three scikit-learn classifiers and five solvers, on compiled kernels.

In dependency order:

    validation, kernels/              parameter validation; all numba and SIMD code
    dataset, initialization           samples and weights; the initial model and the scale of the default steps
    regularization, calibration       the penalty on matrices; class probabilities
    base                              a fitted model: variables, predictions and pickled state
    problem, objectives               the cost of one model on one data set
    solvers/                          one training loop, and each solver's update
    models                            the estimators
"""

from cutoff.extras import require_extra

with require_extra("lvq"):
    from cutoff.lvq.models import GLVQ, GMLVQ, LGMLVQ, LVQBaseClass
    from cutoff.lvq.objectives import GeneralizedLearningObjective, ObjectiveBaseClass
    from cutoff.lvq.solvers import (
        AdaptiveMomentEstimation,
        BroydenFletcherGoldfarbShanno,
        DivergenceError,
        LimitedMemoryBfgs,
        ScipyBaseSolver,
        SolverBaseClass,
        SteepestGradientDescent,
        WaypointGradientDescent,
    )

__all__ = [
    "GLVQ",
    "GMLVQ",
    "LGMLVQ",
    "AdaptiveMomentEstimation",
    "BroydenFletcherGoldfarbShanno",
    "DivergenceError",
    "GeneralizedLearningObjective",
    "LVQBaseClass",
    "LimitedMemoryBfgs",
    "ObjectiveBaseClass",
    "ScipyBaseSolver",
    "SolverBaseClass",
    "SteepestGradientDescent",
    "WaypointGradientDescent",
]
