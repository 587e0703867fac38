"""Steepest descent at batch size 1, where reading every matrix for every sample would dominate the run time.

Each winner applies a rank-one update to its matrix. The projections of the prototypes and of a few lookahead rows are
therefore corrected instead of recomputed, and one pass over the winner's matrix does the remaining work.
"""

from cutoff.lvq.kernels import cost, linalg, simd
from cutoff.lvq.kernels.jit import Floats, Ints, compile_entry_point, compile_inline
from cutoff.lvq.kernels.layout import Model, Rates, Samples, Scratch
from cutoff.lvq.kernels.projections import load_rows, project_rows, set_norm
from cutoff.lvq.kernels.views import as_view

EXTRA_ROWS = 2  # Scratch rows after the loaded ones, one for each winner.
_REFRESH_INTERVAL = 256  # Corrections accumulate rounding error, so prototypes are reprojected after this many rows.


@compile_inline
def _update_prototype(x: Floats, rate: float, w: Floats) -> None:
    for k in range(0, len(w), simd.get_width(w)):
        simd.add_to_vector(w, k, rate * (simd.load_vector(x, k) - simd.load_vector(w, k)))


@compile_inline
def _update_winner(a: Floats, u: Floats, delta: Floats, w_rate: float, a_rate: float, w: Floats, z: Floats) -> float:
    """w += w_rate A'u, then A += a_rate u delta', then z = A w. Return |A|^2."""
    linalg.clear_row(z)
    squares = simd.make_zero_vector(a)
    for j in range(0, len(a), simd.BLOCK_ROWS):
        linalg.add_row_dots(w_rate, a, j, u, w)
        coordinates = simd.load_column(w, j, 1)
        differences = simd.load_column(delta, j, 1)
        for k in range(0, len(u), simd.get_width(u)):
            block = simd.load_block(a, j, k) + differences * (a_rate * simd.load_vector(u, k))
            simd.store_block(a, j, k, block)
            simd.add_to_vector(z, k, simd.sum_columns(coordinates * block))
            squares += simd.sum_columns(block * block)
    return float(simd.reduce_sum(squares))


@compile_inline
def _update_metric(
    i: int, n: int, winners: tuple[int, int], result: cost.SampleCost, model: Model, scratch: Scratch, steps: Rates
) -> bool:
    """Update both winners and their matrices for loaded row i of n. Return True if the projections are now invalid."""
    w = model.prototypes
    is_shared = len(model.matrices) == 1
    # Both gradients are evaluated before either update.
    deltas = scratch.x[n : n + EXTRA_ROWS]
    residuals = scratch.y[0][n : n + EXTRA_ROWS]
    for k in range(2):
        linalg.subtract_rows(scratch.x[i], w[winners[k]], deltas[k])
        linalg.subtract_rows(scratch.y[model.matrix_indices[winners[k]]][i], scratch.z[winners[k]], residuals[k])
    is_stale = False
    for k in range(2):
        p = winners[k]
        m = model.matrix_indices[p]
        c = result.c_other if k else result.c_same
        w_rate = 2.0 * steps.prototypes * c * model.scales[m]
        a_rate = -2.0 * steps.matrices * c
        if is_shared and k == 1:
            # A'u will include the first winner's update of A, so cancel that term.
            correction = 2.0 * steps.matrices * result.c_same * w_rate * linalg.compute_dot(residuals[0], residuals[1])
            linalg.add_scaled(correction, deltas[0], w[p])
        squared_norm = _update_winner(model.matrices[m], residuals[k], deltas[k], w_rate, a_rate, w[p], scratch.z[p])
        for j in range(i + 1, n):
            linalg.add_scaled(a_rate * linalg.compute_dot(deltas[k], scratch.x[j]), residuals[k], scratch.y[m][j])
        for q in range(model.bounds[m], model.bounds[m + 1]):
            if q != p:
                linalg.add_scaled(a_rate * linalg.compute_dot(deltas[k], w[q]), residuals[k], scratch.z[q])
        if model.unit_norm and (k == 1 or not is_shared):
            is_stale |= set_norm(model, m, squared_norm)
    return is_stale


@compile_inline
def _run_epoch(samples: Samples, rows: Ints, lookahead: int, model: Model, scratch: Scratch, steps: Rates) -> float:
    total_cost = 0.0
    row_index = 0
    next_refresh = 0
    while row_index < len(rows):
        loaded = rows[row_index : row_index + lookahead]
        load_rows(samples.data, loaded, model, scratch)
        for m in range(len(model.matrices)):
            project_rows(m, len(loaded), model, scratch, row_index >= next_refresh)
        if row_index >= next_refresh:
            next_refresh = row_index + _REFRESH_INTERVAL
        for i in range(len(loaded)):
            row_index += 1
            label = samples.labels[loaded[i]]
            winners = cost.initialize_winners(0.0)
            for p in range(len(model.prototypes)):
                m = model.matrix_indices[p]
                distance = linalg.compute_squared_distance(scratch.y[m][i], scratch.z[p]) * model.scales[m]
                winners = cost.update_winners(winners, p, distance, model.classes[p] == label)
            result = cost.compute_cost(winners, cost.get_sample_weight(samples, loaded[i]), model.is_euclidean, samples)
            total_cost += result.cost
            same = int(winners.same)
            other = int(winners.other)
            if len(model.matrices) == 0:
                _update_prototype(scratch.x[i], 2.0 * steps.prototypes * result.c_same, model.prototypes[same])
                _update_prototype(scratch.x[i], 2.0 * steps.prototypes * result.c_other, model.prototypes[other])
            elif _update_metric(i, len(loaded), (same, other), result, model, scratch, steps):
                next_refresh = row_index
                break
    return total_cost


@compile_entry_point
def run_epochs(
    samples: Samples, orders: Ints, lookahead: int, model: Model, scratch: Scratch, steps: Floats, costs: Floats
) -> None:
    """Like `passes.run_epochs` at batch size 1, projecting `lookahead` rows at a time."""
    for epoch in range(len(steps)):
        rates = Rates(prototypes=steps[epoch, 0], matrices=steps[epoch, 1])
        rows = as_view(orders)[epoch % len(orders)]
        costs[epoch] += _run_epoch(as_view(samples), rows, lookahead, as_view(model), as_view(scratch), rates)
