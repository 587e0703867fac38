"""An optimization problem: the cost of one model on one data set, and the operations that solvers apply to it.

The model always holds the current variables: every method reads them from it, and training writes them back.
`Problem` uses only an objective's `__call__` and `gradient`, so it supports sklvq's objectives and custom ones.
`CompiledProblem` computes the same results for the built-in objective with the kernels.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cutoff.errors import ParameterError
from cutoff.lvq.base import LVQBaseClass
from cutoff.lvq.dataset import Dataset
from cutoff.lvq.kernels import adam, layout
from cutoff.lvq.kernels.cost import ACTIVATIONS
from cutoff.lvq.kernels.engine import Trainer, split_rows
from cutoff.lvq.kernels.jit import Floats, Ints
from cutoff.lvq.regularization import apply_proximal_step, compute_penalty, compute_penalty_gradient

_ROWS_PER_PENALTY_STEP = 64  # A penalty step decomposes each matrix, which is too slow to do for every sample.


class Score(NamedTuple):
    cost: float
    accuracy: float | None = None


@dataclass
class AdamState:
    settings: adam.Settings
    moments: Any = None  # The problem defines their layout.
    n_updates: int = 0


class Problem:
    epochs_per_call = 1  # The maximum for `run_epochs`.

    def __init__(self, objective: Any, model: Any, dataset: Dataset) -> None:
        self.model = model
        self.dataset = dataset
        self._objective = objective

    def compute_score(self, rows: Ints | None = None) -> Score:
        return Score(cost=float(self._call_objective(self._objective, rows)))

    def compute_cost_and_gradient(self) -> tuple[float, Floats]:
        return self.compute_score().cost, self._call_objective(self._objective.gradient, None)

    def run_epochs(self, orders: Ints, batch_size: int, steps: Floats) -> list[float]:
        """Run one epoch of steepest descent for each row of `steps`, cycling through the permutations in `orders`.

        Return each epoch's cost: the sum of its batches' costs, each before its update.
        """
        rates = self._expand_rates(*steps[0])
        cost = 0.0
        for rows in split_rows(orders[0], batch_size):
            cost += self.compute_score(rows).cost
            gradient = self._call_objective(self._objective.gradient, rows)
            self.model.set_variables(self.model.get_variables() - rates * gradient)
        return [cost]

    def run_adam_epoch(self, order: Ints, state: AdamState) -> float:
        """Return the sum of the rows' costs, each before its update."""
        steps = self._expand_rates(*state.settings.steps)
        epsilons = self._expand_rates(*state.settings.epsilons)
        if state.moments is None:
            state.moments = np.zeros((2, len(steps)))
        means, squares = state.moments
        cost = 0.0
        for row in order[:, None]:
            cost += self.compute_score(row).cost
            gradient = self._call_objective(self._objective.gradient, row)
            means += (1 - state.settings.beta1) * (gradient - means)
            squares += (1 - state.settings.beta2) * (gradient**2 - squares)
            state.n_updates += 1
            m_hat, v_hat = self.get_corrected_moments(state)
            self.model.set_variables(self.model.get_variables() - steps * m_hat / (np.sqrt(v_hat) + epsilons))
        return cost

    def get_corrected_moments(self, state: AdamState) -> tuple[Floats, Floats]:
        """Return Adam's bias-corrected estimates of the gradient's mean and mean square."""
        means, squares = self._flatten_moments(state.moments)
        m_hat = means / (1 - state.settings.beta1**state.n_updates)
        v_hat = squares / (1 - state.settings.beta2**state.n_updates)
        return m_hat, v_hat

    def _flatten_moments(self, moments: Any) -> tuple[Floats, Floats]:
        return moments[0], moments[1]

    def _expand_rates(self, prototype_rate: float, matrix_rate: float) -> Floats:
        rates = np.full(np.size(self.model.get_variables()), matrix_rate)
        if prototype_rate != matrix_rate:
            rates[: self.model.prototypes_.size] = prototype_rate
        return rates

    def _call_objective(self, method: Any, rows: Ints | None) -> Any:
        data, labels, weights = self.dataset if rows is None else self.dataset.select_rows(rows)
        if weights is None:
            return method(self.model, data, labels)
        return method(self.model, data, labels, sample_weight=weights)


class CompiledProblem(Problem):
    """The trainer holds a copy of the variables in the kernels' layout, which is refreshed if the model changes."""

    def __init__(self, objective: Any, model: LVQBaseClass, dataset: Dataset) -> None:
        super().__init__(objective, model, _validate_dataset(dataset, model).apply_class_weights(model.class_weight_))
        data, labels, weights = self.dataset
        activation = ACTIVATIONS.index(objective.activation)
        samples = layout.Samples(data, labels, np.empty(0) if weights is None else weights, activation, objective.beta)
        self._trainer = Trainer(model.get_kernel_parameters(), samples, model.has_missing_values(data))
        self._synced_variables = model.get_variables().copy()
        self._total_weight = self.dataset.sum_weights()
        self._regularization = model.regularization_
        self.epochs_per_call = 1 if self._regularization else self._trainer.epochs_per_call

    def compute_score(self, rows: Ints | None = None) -> Score:
        self._sync_from_model()
        cost, correct_weight = self._trainer.evaluate_rows(rows)
        weight = self._total_weight if rows is None else self.dataset.sum_weights(rows)
        if self._regularization:
            cost += self._regularization * weight * compute_penalty(self._matrices)
        return Score(cost=cost, accuracy=correct_weight / weight if weight else None)

    def compute_cost_and_gradient(self) -> tuple[float, Floats]:
        self._sync_from_model()
        cost, gradient = self._trainer.compute_cost_and_gradient()
        if self._regularization:
            strength = self._regularization * self._total_weight
            cost += strength * compute_penalty(self._matrices)
            gradient[-self._matrices.size :] += strength * compute_penalty_gradient(self._matrices).ravel()
        return cost, gradient

    def run_epochs(self, orders: Ints, batch_size: int, steps: Floats) -> list[float]:
        self._sync_from_model()
        if not self._regularization:
            costs = self._trainer.run_epochs(orders, batch_size, steps)
            self._sync_to_model()
            return list(costs.tolist())
        cost = 0.0
        for rows in split_rows(orders[0], batch_size * math.ceil(_ROWS_PER_PENALTY_STEP / batch_size)):
            cost += self._trainer.run_epochs(rows[None], batch_size, steps).item()
            cost += self._apply_penalty(rows, step=steps[0, 1])
        return [cost]

    def run_adam_epoch(self, order: Ints, state: AdamState) -> float:
        self._sync_from_model()
        if state.moments is None:
            state.moments = self._trainer.create_moments()
        cost = 0.0
        for rows in split_rows(order, _ROWS_PER_PENALTY_STEP if self._regularization else len(order)):
            cost += self._trainer.run_adam(rows, state.moments, state.settings, state.n_updates)
            state.n_updates += len(rows)
            if self._regularization:
                _, v_hat = self.get_corrected_moments(state)
                mean_root = float(np.sqrt(v_hat[-self._matrices.size :]).mean())
                effective_step = state.settings.steps.matrices / (mean_root + state.settings.epsilons.matrices)
                cost += self._apply_penalty(rows, effective_step)
            else:
                self._sync_to_model()
        return cost

    def _flatten_moments(self, moments: adam.Moments) -> tuple[Floats, Floats]:
        model = self._trainer.model
        return layout.flatten_arrays(moments.means, model), layout.flatten_arrays(moments.roots, model) ** 2

    def _apply_penalty(self, rows: Ints, step: float) -> float:
        """Take the proximal step for the penalty term of `rows`, and return that term."""
        strength = self._regularization * self.dataset.sum_weights(rows)
        penalty = strength * compute_penalty(self._matrices)  # The model does not have the update from `rows` yet.
        self._sync_to_model()
        self._matrices[...] = apply_proximal_step(self._matrices, step * strength)
        self.model.set_variables(self.model.get_variables())  # Normalizes the matrices.
        self._sync_from_model()
        return penalty

    @property
    def _matrices(self) -> Floats:
        return np.asarray(self.model.get_kernel_parameters().matrices)

    def _sync_from_model(self) -> None:
        variables = self.model.get_variables()
        if (variables != self._synced_variables).any():
            layout.write_parameters(self._trainer.model, self.model.get_kernel_parameters())
            self._synced_variables[:] = variables

    def _sync_to_model(self) -> None:
        self.model.set_variables(layout.read_variables(self._trainer.model))
        self._synced_variables[:] = self.model.get_variables()


def _validate_dataset(dataset: Dataset, model: LVQBaseClass) -> Dataset:
    """Check the shapes and labels, which the kernels do not. Data stays float32 only if the model is float32."""
    data, labels, _ = dataset
    n_features = model.get_prototypes().shape[1]
    if labels.ndim != 1 or data.shape != (len(labels), n_features) or not len(labels):
        raise ParameterError(
            f"Expected data of shape (n, {n_features}) and n labels, got {data.shape} and {labels.shape}."
        )
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= len(model.classes_):
        raise ParameterError("labels must be indices into model.classes_: np.searchsorted(model.classes_, y).")
    is_float32 = data.dtype == model.get_variables().dtype == np.float32
    return dataset._replace(data=data if is_float32 else data.astype(np.float64, copy=False))
