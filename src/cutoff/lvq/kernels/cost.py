"""Winner selection, the cost and its derivatives, for one sample or for eight."""

import math
from typing import NamedTuple

from cutoff.lvq.kernels.jit import compile_inline
from cutoff.lvq.kernels.layout import Samples
from cutoff.lvq.kernels.simd import Simd, absolute, compute_exp2, floor, log, select_where, sqrt

type Totals = tuple[float, float]  # The cost of some rows, and the weight of those that are classified correctly.

ACTIVATIONS = ("identity", "sigmoid", "soft-plus", "swish")
_IDENTITY = ACTIVATIONS.index("identity")
_SOFT_PLUS = ACTIVATIONS.index("soft-plus")
_SWISH = ACTIVATIONS.index("swish")

# Taylor coefficients of 2^x, highest power first. Even and odd terms form two independent dependency chains.
_EVEN_TERMS = tuple(math.log(2) ** k / math.factorial(k) for k in range(12, -1, -2))
_ODD_TERMS = tuple(math.log(2) ** k / math.factorial(k) for k in range(11, 0, -2))


class Winners(NamedTuple):
    """The nearest prototype of the sample's class, the nearest of any other, and their squared distances."""

    same: Simd
    other: Simd
    d_same: Simd
    d_other: Simd


class SampleCost(NamedTuple):
    """A sample's weighted cost, and its derivatives by the winners' squared distances."""

    cost: Simd
    c_same: Simd
    c_other: Simd


@compile_inline
def select_minimum(a: Simd, b: Simd) -> Simd:
    return select_where(b < a, b, a)


@compile_inline
def get_sample_weight(samples: Samples, row: int) -> float:
    return float(samples.weights[row]) if len(samples.weights) else 1.0


@compile_inline
def initialize_winners(zero: Simd) -> Winners:
    return Winners(same=zero, other=zero, d_same=zero + math.inf, d_other=zero + math.inf)


@compile_inline
def update_winners(winners: Winners, p: int, distance: Simd, in_class: Simd) -> Winners:
    """Return the winners after comparing prototype p. On a tie, the earlier prototype remains."""
    as_same = select_where(in_class, distance, math.inf)
    as_other = select_where(in_class, math.inf, distance)
    replaces_same = as_same < winners.d_same
    replaces_other = as_other < winners.d_other
    return Winners(
        same=select_where(replaces_same, p, winners.same),
        other=select_where(replaces_other, p, winners.other),
        d_same=select_where(replaces_same, as_same, winners.d_same),
        d_other=select_where(replaces_other, as_other, winners.d_other),
    )


@compile_inline
def get_correct_weight(winners: Winners, weight: Simd) -> Simd:
    """Return `weight` where the sample is classified correctly, and 0 elsewhere."""
    is_tie = winners.d_same == winners.d_other
    difference = select_where(is_tie, winners.same - winners.other, winners.d_same - winners.d_other)
    return select_where(difference < 0.0, weight, 0.0)


@compile_inline
def _compute_negative_exp(x: Simd) -> Simd:
    """exp(-x) for x >= 0, to within 3e-16. LLVM's exp would call the C library once per element."""
    exponent = -math.log2(math.e) * select_minimum(x, 700.0)
    integer_part = floor(exponent + 0.5)
    fraction = exponent - integer_part
    square = fraction * fraction
    even = _EVEN_TERMS[0] * square + _EVEN_TERMS[1]
    odd = _ODD_TERMS[0] * square + _ODD_TERMS[1]
    for term in _EVEN_TERMS[2:]:
        even = even * square + term
    for term in _ODD_TERMS[2:]:
        odd = odd * square + term
    return (even + odd * fraction) * compute_exp2(integer_part)


@compile_inline
def _apply_activation(mu: Simd, activation: int, beta: float) -> tuple[Simd, Simd]:
    """Return f(mu) and f'(mu)."""
    if activation == _IDENTITY:
        return mu, 0.0 * mu + 1.0
    decay = _compute_negative_exp(beta * absolute(mu))  # At most 1, for any beta.
    sigmoid_of_abs = 1.0 / (1.0 + decay)
    sigmoid = select_where(mu < 0.0, decay * sigmoid_of_abs, sigmoid_of_abs)
    sigmoid_slope = beta * decay * sigmoid_of_abs * sigmoid_of_abs
    if activation == _SOFT_PLUS:
        return select_where(mu < 0.0, 0.0, beta * mu) - log(sigmoid_of_abs), beta * sigmoid
    if activation == _SWISH:
        return mu * sigmoid, sigmoid + mu * sigmoid_slope
    return sigmoid, sigmoid_slope


@compile_inline
def compute_cost(winners: Winners, weight: Simd, is_euclidean: bool, samples: Samples) -> SampleCost:
    d_same = winners.d_same
    d_other = winners.d_other
    if is_euclidean:
        d_same = sqrt(d_same)
        d_other = sqrt(d_other)
    d_sum = d_same + d_other
    inverse = select_where(d_sum < 1e-300, 0.0, 1.0 / d_sum)  # Zero gradient if both distances are 0.
    mu = (d_same - d_other) * inverse
    cost, slope = _apply_activation(mu, samples.activation, samples.beta)
    c_same = slope * (weight * inverse * (1.0 - mu))
    c_other = slope * (weight * inverse * (-1.0 - mu))
    if is_euclidean:
        c_same = select_where(d_same == 0.0, 0.0, 0.5 * c_same / d_same)
        c_other = select_where(d_other == 0.0, 0.0, 0.5 * c_other / d_other)
    return SampleCost(cost=weight * cost, c_same=c_same, c_other=c_other)
