"""The penalty behind `relevance_regularization`, which keeps a matrix from collapsing onto a few directions.

For a matrix Omega of r rows it is that of Schneider, Bunte, Stiekema, Hammer, Villmann and Biehl (2010), with a
second term that makes it independent of Omega's norm, and zero when all r singular values are equal:

    P(Omega) = -1/2 ln det(Omega Omega') + r/2 ln(|Omega|^2 / r)

Every function takes a stack of matrices, whose penalties are averaged.
"""

import math

import numpy as np

from cutoff.lvq.kernels.jit import Floats


def _compute_mean_squares(matrices: Floats) -> Floats:
    """Return |Omega|^2 / r, the mean squared singular value, shaped to broadcast over the stack."""
    return np.asarray(np.square(matrices).sum(axis=(1, 2), keepdims=True) / matrices.shape[1])


def compute_penalty(matrices: Floats) -> float:
    matrices = matrices.astype(np.float64)
    _, log_determinants = np.linalg.slogdet(matrices @ matrices.swapaxes(1, 2) / _compute_mean_squares(matrices))
    return -0.5 * float(log_determinants.mean())


def compute_penalty_gradient(matrices: Floats) -> Floats:
    if not np.isfinite(matrices).all():
        return np.full_like(matrices, math.nan)
    matrices = matrices.astype(np.float64)
    gradients = matrices / _compute_mean_squares(matrices) - np.linalg.pinv(matrices).swapaxes(1, 2)
    return np.asarray(gradients / len(matrices))


def apply_proximal_step(matrices: Floats, rate: float) -> Floats:
    """Return the matrices after a descent step of size `rate` on the penalty.

    The gradient grows without bound as a singular value s nears zero, so the step is implicit, which is stable at
    any size: the new value t solves t = s + rate (1 / t - t / mean square).
    """
    if not np.isfinite(matrices).all():
        return matrices
    rate /= len(matrices)
    left, old_values, right = np.linalg.svd(matrices, full_matrices=False)
    damping = 1 + rate / _compute_mean_squares(matrices)[:, 0]
    new_values = (old_values + np.sqrt(old_values**2 + 4 * damping * rate)) / (2 * damping)
    return np.asarray(left @ (new_values[:, :, None] * right))
