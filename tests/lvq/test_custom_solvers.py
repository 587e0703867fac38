"""Custom solver classes, and the model methods that they use."""

import numpy as np
import pytest

from cutoff.lvq import GLVQ, GMLVQ, LGMLVQ, ScipyBaseSolver, SteepestGradientDescent
from cutoff.lvq.solvers import SolverBaseClass


class FixedSteps(SolverBaseClass):
    def __init__(self, objective, n_steps=30, length=0.02):
        super().__init__(objective)
        self.n_steps = n_steps
        self.length = length

    def solve(self, data, labels, model):
        for _ in range(self.n_steps):
            gradient = self.objective.gradient(model, data, labels)
            model.normalize_variables(gradient)
            model.mul_step_size(self.length, gradient)
            model.set_variables(model.get_variables() - gradient)


def test_a_custom_solver_matches_the_equivalent_built_in_solver(Model, iris):
    shared = {"class_weight": {0: 2, 1: 3}, "random_state": 0}
    custom = Model(solver_type=FixedSteps, solver_params={"length": 0.05}, **shared).fit(*iris)
    built_in = Model(solver_type="wgd", solver_params={"max_runs": 30, "k": 30, "step_size": 0.05}, **shared).fit(*iris)

    np.testing.assert_allclose(custom.predict_proba(iris[0]), built_in.predict_proba(iris[0]), atol=1e-9)
    assert (custom.n_iter_, custom.cost_history_) == (None, None)


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({}, {"sample_weight": np.ones(150)}, "sample_weight"),
        ({"validation_fraction": 0.2}, {}, "validation data"),
        ({"restore_best": True}, {}, "restore_best"),
    ],
)
def test_features_that_a_custom_solver_does_not_support_are_rejected(iris, params, arguments, message):
    with pytest.raises(ValueError, match=f"FixedSteps.solve takes no .* with {message}"):
        GLVQ(solver_type=FixedSteps, **params).fit(*iris, **arguments)


def test_a_custom_solver_that_leaves_non_finite_variables_raises(iris):
    with pytest.raises(ValueError, match="FixedSteps left the model with values that are not finite"):
        GLVQ(solver_type=FixedSteps, solver_params={"length": np.nan}).fit(*iris)


def test_a_subclass_keeps_its_defaults_and_the_training_loop(iris):
    class TwoEpochDescent(SteepestGradientDescent):
        def __init__(self, objective):
            super().__init__(objective, max_runs=2, step_size=0.01)

    model = GMLVQ(solver_type=TwoEpochDescent, validation_fraction=0.2).fit(*iris)
    assert (model.step_size_, len(model.validation_scores_)) == (0.01, 2)


@pytest.mark.parametrize("method", ["CG", "SLSQP", "Newton-CG"])
def test_any_method_of_scipy_can_be_a_solver(iris, method):
    model = GLVQ(solver_type=ScipyBaseSolver, solver_params={"method": method}, random_state=0).fit(*iris)
    best = GLVQ(solver_type="lbfgs", random_state=0).fit(*iris)
    assert model.cost_history_[-1] == pytest.approx(best.cost_history_[-1], abs=0.01)


@pytest.mark.parametrize("Estimator", [GMLVQ, LGMLVQ])
def test_getters_are_views_and_setters_write_into_them(Estimator, iris):
    model = Estimator(random_state=0).fit(*iris)
    variables = model.get_variables()
    prototypes, omega = model.get_model_params()
    new_omega = np.random.default_rng(0).random(omega.shape)

    model.set_prototypes(np.ones((3, 4)))
    model.set_omega(new_omega)
    np.testing.assert_array_equal(variables, np.append(np.ones(12), new_omega))

    model.set_model_params((np.zeros((3, 4)), new_omega))
    model.prototypes_ += 2
    np.testing.assert_array_equal(prototypes, 2)
    np.testing.assert_allclose(np.linalg.norm(omega, axis=(-2, -1)), 1)

    model.get_omega()[...] = np.diag([0.0, 3.0, 0.0, 0.0])
    np.testing.assert_allclose(model.eigenvalues_[..., 0], 9)
    with pytest.raises(ValueError, match=r"prototypes of shape \(3, 4\)"):
        model.set_prototypes(np.ones(4))


def test_gradient_methods_modify_the_correct_slices_in_place(iris):
    model = LGMLVQ(prototype_n_per_class=2, relevance_localization="class", relevance_n_components=1).fit(*iris)
    gradient = np.zeros_like(model.get_variables())
    prototypes, matrices = model.to_model_params_view(gradient)

    model.add_partial_gradient(gradient, np.array([3.0, 4, 0, 0, 0, 0, 0, 7]), 3)
    model.normalize_variables(gradient)
    model.mul_step_size([10, 2], gradient)

    assert (prototypes[3].tolist(), matrices[1].tolist()) == ([6, 8, 0, 0], [[0, 0, 0, 2]])
    assert np.count_nonzero(gradient) == 3
