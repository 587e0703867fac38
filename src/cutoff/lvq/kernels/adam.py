"""Adam, which updates every parameter for every sample.

One square root and one division per parameter dominate the run time. The second moment is therefore stored as its
square root, whose decay needs no new root where the gradient is zero: in all matrices except the winners'.
"""

import math
from typing import NamedTuple

from cutoff.lvq.kernels import rowwise, simd
from cutoff.lvq.kernels.jit import Floats, Ints, compile_entry_point, compile_inline
from cutoff.lvq.kernels.layout import Arrays, Model, Rates, Samples, Scratch
from cutoff.lvq.kernels.projections import set_norm
from cutoff.lvq.kernels.simd import Simd
from cutoff.lvq.kernels.views import as_view


class Settings(NamedTuple):
    beta1: float
    beta2: float
    steps: Rates
    epsilons: Rates


class Moments(NamedTuple):
    means: Arrays  # The moving average of the gradient.
    roots: Arrays  # The square root of the moving average of the squared gradient.
    tiny: float  # A lower bound that keeps moments from decaying to subnormal numbers, which are slow.


class _Constants(NamedTuple):
    """The constants of one sample's update, with the bias corrections folded into `step` and `epsilon`."""

    beta1: float
    beta2: float
    step: float
    epsilon: float
    tiny: float


@compile_inline
def _store_moments(mean: Simd, root: Simd, means: Floats, roots: Floats, k: int, constants: _Constants) -> Simd:
    """Store the new moments, and return the value to subtract from the parameters."""
    simd.store_vector(means, k, simd.select_where(simd.absolute(mean) < constants.tiny, 0.0, mean))
    simd.store_vector(roots, k, root)
    return constants.step * mean / (root + constants.epsilon)


@compile_inline
def _update_moments(gradient: Simd, means: Floats, roots: Floats, k: int, constants: _Constants) -> Simd:
    mean = constants.beta1 * simd.load_vector(means, k) + (1.0 - constants.beta1) * gradient
    old_root = simd.load_vector(roots, k)
    square = constants.beta2 * old_root * old_root + ((1.0 - constants.beta2) * gradient * gradient + constants.tiny)
    return _store_moments(mean, simd.sqrt(square), means, roots, k, constants)


@compile_inline
def _decay_moments(means: Floats, roots: Floats, k: int, constants: _Constants) -> Simd:
    root = math.sqrt(constants.beta2) * simd.load_vector(roots, k) + constants.tiny
    return _store_moments(constants.beta1 * simd.load_vector(means, k), root, means, roots, k, constants)


@compile_inline
def _update_prototypes(model: Model, scratch: Scratch, moments: Moments, constants: _Constants) -> None:
    for p in range(len(model.prototypes)):
        w = model.prototypes[p]
        for k in range(0, len(w), simd.get_width(w)):
            gradient = -2.0 * simd.load_vector(scratch.residual_sums[p], k)
            simd.store_vector(scratch.residual_sums[p], k, simd.make_zero_vector(w))
            update = _update_moments(gradient, moments.means.prototypes[p], moments.roots.prototypes[p], k, constants)
            simd.store_vector(w, k, simd.load_vector(w, k) - update)


@compile_inline
def _update_matrix(m: int, model: Model, scratch: Scratch, moments: Moments, constants: _Constants) -> None:
    """Adam's update depends on the matrix's norm, so the same pass applies the deferred normalization."""
    inverse_norm = math.sqrt(model.scales[m])
    n_winners = scratch.counts[m]
    scratch.counts[m] = 0
    left = scratch.left[m]
    right = scratch.right[m]
    squares = simd.make_zero_vector(right)
    for j in range(model.n_features):
        row = model.matrices[m][j]
        means = moments.means.matrices[m][j]
        roots = moments.roots.matrices[m][j]
        for k in range(0, len(row), simd.get_width(row)):
            if n_winners:
                gradient = left[0][j] * simd.load_vector(right[0], k)
                if n_winners == 2:
                    gradient += left[1][j] * simd.load_vector(right[1], k)
                update = _update_moments(2.0 * inverse_norm * gradient, means, roots, k, constants)
            else:
                update = _decay_moments(means, roots, k, constants)
            values = inverse_norm * simd.load_vector(row, k) - update
            simd.store_vector(row, k, values)
            squares += values * values
    if model.unit_norm:
        set_norm(model, m, simd.reduce_sum(squares))


@compile_entry_point
def run_updates(
    samples: Samples, rows: Ints, model: Model, scratch: Scratch, moments: Moments, settings: Settings, n_updates: int
) -> float:
    """Update on each row in order, after `n_updates` earlier updates. Return the sum of the rows' costs."""
    model_view = as_view(model)
    scratch_view = as_view(scratch)
    beta1, beta2, steps, epsilons = settings
    # The weight of the initial zero in each moving average.
    mean_bias = beta1**n_updates
    square_bias = beta2**n_updates
    total_cost = 0.0
    for i in range(len(rows)):
        total_cost += rowwise.score_rows(as_view(samples), as_view(rows)[i : i + 1], model_view, scratch_view, True)[0]
        mean_bias = mean_bias * beta1 + moments.tiny
        square_bias = square_bias * beta2 + moments.tiny
        correction = math.sqrt(1.0 - square_bias)
        gain = correction / (1.0 - mean_bias)
        constants = _Constants(beta1, beta2, gain * steps.prototypes, correction * epsilons.prototypes, moments.tiny)
        _update_prototypes(model_view, scratch_view, as_view(moments), constants)
        constants = _Constants(beta1, beta2, gain * steps.matrices, correction * epsilons.matrices, moments.tiny)
        for m in range(len(model_view.matrices)):
            _update_matrix(m, model_view, scratch_view, as_view(moments), constants)
    return total_cost
