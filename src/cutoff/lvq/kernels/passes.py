"""Entry points that iterate over a data set, on the kernels of `chunked` or, with missing values, of `rowwise`.

`masked` is True if values are missing and otherwise None, never False: numba then compiles only the branch that is
taken, provided that each branch has its own `if`.
"""

import math

from cutoff.lvq.kernels import chunked, rowwise, simd
from cutoff.lvq.kernels.cost import Totals, select_minimum
from cutoff.lvq.kernels.jit import Floats, Ints, compile_entry_point, compile_function
from cutoff.lvq.kernels.layout import Arrays, Model, Rates, Samples, Scratch
from cutoff.lvq.kernels.linalg import add_scaled
from cutoff.lvq.kernels.projections import normalize_matrix
from cutoff.lvq.kernels.views import as_view

type Flag = bool | None


@compile_entry_point
def compute_distances(data: Floats, rows: Ints, model: Model, scratch: Scratch, masked: Flag, out: Floats) -> None:
    """Set out[c, i] to the minimum of itself and row i's squared distances to the prototypes of class c."""
    for start in range(0, len(rows), scratch.chunk_size):
        chunk = as_view(rows)[start : start + scratch.chunk_size]
        if masked is None:
            chunked.compute_distances(as_view(data), chunk, as_view(model), as_view(scratch), as_view(out), start)
        if masked is not None:
            rowwise.compute_distances(as_view(data), chunk, as_view(model), as_view(scratch), as_view(out), start)


@compile_entry_point
def compute_margins(distances: Floats, nearest_classes: Floats) -> None:
    """Overwrite each class's distance with its margin to the nearest other class, and fill `nearest_classes`."""
    table = as_view(distances)
    for i in range(0, len(nearest_classes), simd.BLOCK_ROWS):
        nearest = simd.broadcast_f64x8(0.0)
        smallest = simd.broadcast_f64x8(math.inf)
        second_smallest = simd.broadcast_f64x8(math.inf)
        for c in range(len(table)):
            distance = simd.load_f64x8(table[c], i)
            is_nearer = distance < smallest
            nearest = simd.select_where(is_nearer, c, nearest)
            second_smallest = select_minimum(simd.select_where(is_nearer, smallest, distance), second_smallest)
            smallest = select_minimum(distance, smallest)
        for c in range(len(table)):
            other_distance = simd.select_where(nearest == float(c), second_smallest, smallest)
            simd.store_vector(table[c], i, other_distance - simd.load_f64x8(table[c], i))
        simd.store_vector(as_view(nearest_classes), i, nearest)


@compile_function
def _process_chunks(
    samples: Samples, rows: Ints, model: Model, scratch: Scratch, masked: Flag, target: Arrays, rates: Rates
) -> Totals:
    """Score the rows chunk by chunk, adding `rates` times each chunk's gradient to `target`.

    Negative rates update the model, whose arrays `target` must then be. Zero rates only score.
    """
    with_gradient = rates.prototypes != 0.0
    is_update = rates.prototypes < 0.0
    cost = 0.0
    correct_weight = 0.0
    for start in range(0, len(rows), scratch.chunk_size):
        chunk = rows[start : start + scratch.chunk_size]
        if masked is None:
            totals = chunked.score_rows(samples, chunk, model, scratch, is_update or start == 0, with_gradient)
            if with_gradient:
                chunked.add_gradient(model, scratch, target, rates, is_update)
        if masked is not None:
            totals = rowwise.score_rows(samples, chunk, model, scratch, with_gradient)
            if with_gradient:
                rowwise.add_gradient(model, scratch, target, rates, is_update)
        cost += totals[0]
        correct_weight += totals[1]
    return cost, correct_weight


@compile_entry_point
def evaluate_rows(
    samples: Samples, rows: Ints, model: Model, scratch: Scratch, masked: Flag, out: Arrays, with_gradient: bool
) -> Totals:
    """Score the rows. `with_gradient` also adds their gradient to `out`."""
    rates = Rates(prototypes=1.0 if with_gradient else 0.0, matrices=1.0)
    model_view = as_view(model)
    return _process_chunks(as_view(samples), as_view(rows), model_view, as_view(scratch), masked, as_view(out), rates)


@compile_function
def _subtract_gradient(gradient: Arrays, steps: Rates, model: Model) -> None:
    for p in range(len(model.prototypes)):
        add_scaled(-steps.prototypes, gradient.prototypes[p], model.prototypes[p], clear_source=True)
    for m in range(len(model.matrices)):
        for j in range(model.n_features):
            add_scaled(-steps.matrices, gradient.matrices[m][j], model.matrices[m][j], clear_source=True)
        normalize_matrix(model, m)


@compile_entry_point
def apply_gradient(gradient: Arrays, steps: Rates, model: Model) -> None:
    """Subtract `steps` times `gradient` from the model, and set `gradient` to zero."""
    _subtract_gradient(as_view(gradient), steps, as_view(model))


@compile_entry_point
def run_epochs(
    samples: Samples,
    orders: Ints,
    batch_size: int,
    model: Model,
    scratch: Scratch,
    masked: Flag,
    gradient: Arrays,
    steps: Floats,
    costs: Floats,
) -> None:
    """Run one epoch of steepest descent for each row of `steps`, cycling through the permutations in `orders`.

    Each batch's cost before its update is added to `costs[epoch]`. A batch of several chunks accumulates in `gradient`.
    """
    model_view = as_view(model)
    accumulates = batch_size > scratch.chunk_size
    for epoch in range(len(steps)):
        rows = as_view(orders)[epoch % len(orders)]
        if accumulates:
            target = as_view(gradient)
            rates = Rates(prototypes=1.0, matrices=1.0)
        else:
            target = as_view(Arrays(prototypes=model.prototypes, matrices=model.matrices))
            rates = Rates(prototypes=-steps[epoch, 0], matrices=-steps[epoch, 1])
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            cost, _ = _process_chunks(as_view(samples), batch, model_view, as_view(scratch), masked, target, rates)
            costs[epoch] += cost
            if accumulates:
                _subtract_gradient(target, Rates(prototypes=steps[epoch, 0], matrices=steps[epoch, 1]), model_view)
