"""Kernels on a chunk of rows, which one matrix product projects and which are scored eight at a time.

With the residual u_ip = y_i - z_p and c_ip the derivative of sample i's cost by its distance to p (nonzero only for
its two winners):  dE/dw_p = -2 Omega' sum_i c_ip u_ip  and  dE/dOmega = 2 sum_ip c_ip u_ip (x_i - w_p)'.
"""

from cutoff.lvq.kernels import cost, linalg, simd
from cutoff.lvq.kernels.jit import Floats, Ints, compile_function, compile_inline
from cutoff.lvq.kernels.layout import Arrays, Model, Rates, Samples, Scratch
from cutoff.lvq.kernels.projections import load_rows, normalize_matrix, project_rows
from cutoff.lvq.kernels.simd import BLOCK_ROWS

# Row indices of `scratch.winners` and `scratch.derivatives`.
_SAME = 0
_OTHER = 1


@compile_inline
def _compute_block_distances(y: Floats, i: int, p: int, factor: float, scratch: Scratch, is_paired: bool) -> None:
    """Fill the distances of eight rows to prototype p and, if `is_paired`, to p + 1 from the same loads."""
    squares = simd.make_zero_block(y)
    next_squares = simd.make_zero_block(y)
    for k in range(0, y.shape[1], simd.get_width(y)):
        block = simd.load_block(y, i, k)
        difference = block - simd.load_vector(scratch.z[p], k)
        squares += difference * difference
        if is_paired:
            difference = block - simd.load_vector(scratch.z[p + 1], k)
            next_squares += difference * difference
    simd.store_vector(scratch.distances[p], i, factor * simd.sum_rows(squares))
    if is_paired:
        simd.store_vector(scratch.distances[p + 1], i, factor * simd.sum_rows(next_squares))


@compile_function
def _fill_distances(data: Floats, rows: Ints, model: Model, scratch: Scratch, model_changed: bool) -> None:
    load_rows(data, rows, model, scratch)
    for m in range(len(scratch.y)):
        if len(model.matrices):
            project_rows(m, len(rows), model, scratch, model_changed)
        first = model.bounds[m]
        last = model.bounds[m + 1]
        paired_end = last - (last - first) % 2 if simd.fits_two_blocks() else first
        for i in range(0, len(rows), BLOCK_ROWS):
            for p in range(first, paired_end, 2):
                _compute_block_distances(scratch.y[m], i, p, model.scales[m], scratch, True)
            for p in range(paired_end, last):
                _compute_block_distances(scratch.y[m], i, p, model.scales[m], scratch, False)


@compile_inline
def compute_distances(data: Floats, rows: Ints, model: Model, scratch: Scratch, out: Floats, offset: int) -> None:
    """Set out[c, offset + i] to the minimum of itself and row i's squared distances to the prototypes of class c."""
    _fill_distances(data, rows, model, scratch, offset == 0)
    for p in range(len(scratch.z)):
        minima = out[model.classes[p]]
        for i in range(0, len(rows), BLOCK_ROWS):
            distances = simd.load_f64x8(scratch.distances[p], i)
            simd.store_vector(minima, offset + i, cost.select_minimum(distances, simd.load_f64x8(minima, offset + i)))


@compile_inline
def _add_shared_residuals(
    y: Floats, same: int, other: int, c_same: float, c_other: float, scratch: Scratch, overwrite_y: bool
) -> None:
    """Add c u to both winners' residual sums. With `overwrite_y`, store the sum of the two terms in y."""
    for k in range(0, len(y), simd.get_width(y)):
        projection = simd.load_vector(y, k)
        same_term = c_same * (projection - simd.load_vector(scratch.z[same], k))
        other_term = c_other * (projection - simd.load_vector(scratch.z[other], k))
        simd.add_to_vector(scratch.residual_sums[same], k, same_term)
        simd.add_to_vector(scratch.residual_sums[other], k, other_term)
        if overwrite_y:
            simd.store_vector(y, k, same_term + other_term)


@compile_inline
def _add_local_residual(i: int, p: int, m: int, c: float, scratch: Scratch) -> None:
    """Add c u to prototype p's residual sum, and append x and c u to the gradient factors of matrix m."""
    y = scratch.y[m][i]
    index = scratch.counts[m]
    for k in range(0, len(y), simd.get_width(y)):
        term = c * (simd.load_vector(y, k) - simd.load_vector(scratch.z[p], k))
        simd.add_to_vector(scratch.residual_sums[p], k, term)
        simd.store_vector(scratch.right[m][index], k, term)
    linalg.copy_scaled(1.0, scratch.x[i], scratch.left[m][index])
    scratch.counts[m] = index + 1


@compile_inline
def _add_residuals(row_count: int, model: Model, scratch: Scratch) -> None:
    n_matrices = len(model.matrices)
    for i in range(row_count):
        same = int(scratch.winners[_SAME][i])
        other = int(scratch.winners[_OTHER][i])
        c_same = scratch.derivatives[_SAME][i]
        c_other = scratch.derivatives[_OTHER][i]
        if n_matrices <= 1:
            _add_shared_residuals(scratch.y[0][i], same, other, c_same, c_other, scratch, n_matrices == 1)
        elif model.matrix_indices[same] != model.matrix_indices[other]:  # They differ unless the distances are NaN.
            _add_local_residual(i, same, model.matrix_indices[same], c_same, scratch)
            _add_local_residual(i, other, model.matrix_indices[other], c_other, scratch)
    if n_matrices == 1:
        scratch.counts[0] = row_count


@compile_function
def score_rows(
    samples: Samples, rows: Ints, model: Model, scratch: Scratch, model_changed: bool, with_gradient: bool
) -> cost.Totals:
    """Score one chunk of rows. `with_gradient` also prepares `scratch` for `add_gradient`."""
    row_count = len(rows)
    last_block = (row_count - 1) // BLOCK_ROWS * BLOCK_ROWS
    simd.store_vector(scratch.labels, last_block, simd.broadcast_f64x8(-1.0))  # The label -1 marks padding.
    for i in range(row_count):
        scratch.labels[i] = samples.labels[rows[i]]
        scratch.weights[i] = cost.get_sample_weight(samples, rows[i])
    _fill_distances(samples.data, rows, model, scratch, model_changed)
    costs = simd.broadcast_f64x8(0.0)
    correct_weights = simd.broadcast_f64x8(0.0)
    for i in range(0, row_count, BLOCK_ROWS):
        labels = simd.load_f64x8(scratch.labels, i)
        weights = simd.load_f64x8(scratch.weights, i)
        winners = cost.initialize_winners(simd.broadcast_f64x8(0.0))
        for p in range(len(scratch.z)):
            distances = simd.load_f64x8(scratch.distances[p], i)
            winners = cost.update_winners(winners, p, distances, labels == float(model.classes[p]))
        result = cost.compute_cost(winners, weights, model.is_euclidean, samples)
        costs += simd.select_where(labels < 0.0, 0.0, result.cost)
        correct_weights += simd.select_where(labels < 0.0, 0.0, cost.get_correct_weight(winners, weights))
        simd.store_vector(scratch.winners[_SAME], i, winners.same)
        simd.store_vector(scratch.winners[_OTHER], i, winners.other)
        simd.store_vector(scratch.derivatives[_SAME], i, result.c_same)
        simd.store_vector(scratch.derivatives[_OTHER], i, result.c_other)
    if with_gradient:
        _add_residuals(row_count, model, scratch)
    return simd.reduce_sum(costs), simd.reduce_sum(correct_weights)


@compile_function
def add_gradient(model: Model, scratch: Scratch, target: Arrays, rates: Rates, is_update: bool) -> None:
    """Add `rates` times the scored chunk's gradient to `target`, which is the model's arrays if `is_update`."""
    sums = scratch.residual_sums
    if len(model.matrices) == 0:
        for p in range(len(model.prototypes)):
            linalg.add_scaled(-2.0 * rates.prototypes, sums[p], target.prototypes[p], clear_source=True)
    for m in range(len(model.matrices)):
        count = scratch.counts[m]
        if count == 0:
            continue
        scratch.counts[m] = 0
        first = model.bounds[m]
        last = model.bounds[m + 1]
        for p in range(first, last):  # The gradient's terms in -w_p.
            linalg.copy_scaled(1.0, model.prototypes[p], scratch.left[m][count])
            linalg.copy_scaled(-1.0, sums[p], scratch.right[m][count])
            count += 1
        rate = -2.0 * rates.prototypes * model.scales[m]
        linalg.add_transposed_product(rate, sums[first:last], model.matrices[m], target.prototypes[first:last])
        linalg.add_outer_products(2.0 * rates.matrices, scratch.left[m], scratch.right[m][0:count], target.matrices[m])
        for p in range(first, last):
            linalg.clear_row(sums[p])
        if is_update:
            normalize_matrix(model, m)
