"""The kernels of `chunked`, one row at a time: for data with missing values, and for Adam.

A missing coordinate of x - w counts as zero, so each row has its own metric and no projection can be shared. Here x
holds one row's differences from all prototypes followed by the row itself, z holds their projections, and the
residual sums are already multiplied by Omega'.
"""

from cutoff.lvq.kernels import cost, linalg, simd
from cutoff.lvq.kernels.jit import Floats, Ints, compile_function, compile_inline
from cutoff.lvq.kernels.layout import Arrays, Model, Rates, Samples, Scratch
from cutoff.lvq.kernels.projections import normalize_matrix


@compile_inline
def _project_differences(values: Floats, model: Model, scratch: Scratch) -> None:
    row = scratch.x[len(model.prototypes)]
    linalg.center_row(values, model.origin, row)
    differences = scratch.x if len(model.matrices) else scratch.z
    for p in range(len(model.prototypes)):
        for k in range(0, len(row), simd.get_width(row)):
            x = simd.load_vector(row, k)
            difference = x - simd.load_vector(model.prototypes[p], k)
            simd.store_vector(differences[p], k, simd.select_where(x == x, difference, 0.0))
    for m in range(len(model.matrices)):
        first = model.bounds[m]
        last = model.bounds[m + 1]
        linalg.multiply_matrices(scratch.x[first:last], model.matrices[m], model.n_features, scratch.z[first:last])


@compile_inline
def _compute_distance(model: Model, scratch: Scratch, p: int) -> float:
    return float(linalg.compute_dot(scratch.z[p], scratch.z[p]) * model.scales[model.matrix_indices[p]])


@compile_inline
def compute_distances(data: Floats, rows: Ints, model: Model, scratch: Scratch, out: Floats, offset: int) -> None:
    for i in range(len(rows)):
        _project_differences(data[rows[i]], model, scratch)
        for p in range(len(model.prototypes)):
            minima = out[model.classes[p]]
            minima[offset + i] = cost.select_minimum(_compute_distance(model, scratch, p), minima[offset + i])


@compile_inline
def _add_residual(p: int, c: float, model: Model, scratch: Scratch) -> None:
    direction = scratch.z[p]
    if len(model.matrices):
        m = model.matrix_indices[p]
        index = scratch.counts[m]
        linalg.copy_scaled(1.0, scratch.x[p], scratch.left[m][index])
        linalg.copy_scaled(c, scratch.z[p], scratch.right[m][index])
        scratch.counts[m] = index + 1
        direction = scratch.x[p]
        linalg.clear_row(direction)
        linalg.add_transposed_product(model.scales[m], scratch.z[p : p + 1], model.matrices[m], scratch.x[p : p + 1])
    row = scratch.x[len(model.prototypes)]
    for k in range(0, len(row), simd.get_width(row)):
        x = simd.load_vector(row, k)
        term = simd.select_where(x == x, c * simd.load_vector(direction, k), 0.0)
        simd.add_to_vector(scratch.residual_sums[p], k, term)


@compile_function
def score_rows(samples: Samples, rows: Ints, model: Model, scratch: Scratch, with_gradient: bool) -> cost.Totals:
    total_cost = 0.0
    correct_weight = 0.0
    for i in range(len(rows)):
        _project_differences(samples.data[rows[i]], model, scratch)
        label = samples.labels[rows[i]]
        weight = cost.get_sample_weight(samples, rows[i])
        winners = cost.initialize_winners(0.0)
        for p in range(len(model.prototypes)):
            winners = cost.update_winners(winners, p, _compute_distance(model, scratch, p), model.classes[p] == label)
        result = cost.compute_cost(winners, weight, model.is_euclidean, samples)
        total_cost += result.cost
        correct_weight += cost.get_correct_weight(winners, weight)
        if with_gradient:
            _add_residual(int(winners.same), result.c_same, model, scratch)
            _add_residual(int(winners.other), result.c_other, model, scratch)
    return total_cost, correct_weight


@compile_function
def add_gradient(model: Model, scratch: Scratch, target: Arrays, rates: Rates, is_update: bool) -> None:
    for p in range(len(model.prototypes)):
        linalg.add_scaled(-2.0 * rates.prototypes, scratch.residual_sums[p], target.prototypes[p], clear_source=True)
    for m in range(len(model.matrices)):
        right = scratch.right[m][0 : scratch.counts[m]]
        scratch.counts[m] = 0
        if len(right):
            linalg.add_outer_products(2.0 * rates.matrices, scratch.left[m], right, target.matrices[m])
            if is_update:
                normalize_matrix(model, m)
