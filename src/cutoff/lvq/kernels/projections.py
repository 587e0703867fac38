"""Projection of rows by the model's matrices, and normalization of those matrices.

The distance to prototype p is |A (x - w_p)|^2, computed as |y - z_p|^2 from y = A x and z_p = A w_p.
"""

import math

from cutoff.lvq.kernels import linalg, simd
from cutoff.lvq.kernels.jit import Floats, Ints, compile_function, compile_inline
from cutoff.lvq.kernels.layout import Model, Scratch

_MAX_NORM_DRIFT = 100.0


@compile_inline
def set_norm(model: Model, m: int, squared_norm: float) -> bool:
    """Record |A_m|^2. Return True if its drift forced a rescaling of A_m, which invalidates its projections."""
    if 1.0 / _MAX_NORM_DRIFT < squared_norm < _MAX_NORM_DRIFT:
        model.scales[m] = 1.0 / squared_norm
        return False
    factor = 1.0 / math.sqrt(squared_norm) if squared_norm < math.inf else math.nan
    matrix = model.matrices[m]
    for j in range(len(matrix)):
        linalg.copy_scaled(factor, matrix[j], matrix[j])
    model.scales[m] = 1.0
    return True


@compile_function
def normalize_matrix(model: Model, m: int) -> None:
    if not model.unit_norm:
        return
    matrix = model.matrices[m]
    squares = simd.make_zero_block(matrix)
    for j in range(0, len(matrix), simd.BLOCK_ROWS):
        for k in range(0, matrix.shape[1], simd.get_width(matrix)):
            block = simd.load_block(matrix, j, k)
            squares += block * block
    set_norm(model, m, simd.reduce_sum(squares))


@compile_inline
def load_rows(data: Floats, rows: Ints, model: Model, scratch: Scratch) -> None:
    """Fill `scratch.x` with the centered rows."""
    for i in range(len(rows)):
        linalg.center_row(data[rows[i]], model.origin, scratch.x[i])


@compile_inline
def project_rows(m: int, row_count: int, model: Model, scratch: Scratch, with_prototypes: bool) -> None:
    """Fill y[m] for the loaded rows. `with_prototypes` appends the matrix's prototypes to the product, to fill z."""
    first = model.bounds[m]
    prototype_count = model.bounds[m + 1] - first if with_prototypes else 0
    for j in range(prototype_count):
        linalg.copy_scaled(1.0, model.prototypes[first + j], scratch.x[row_count + j])
    operand = scratch.x[0 : row_count + prototype_count]
    linalg.multiply_matrices(operand, model.matrices[m], model.n_features, scratch.y[m])
    for j in range(prototype_count):
        linalg.copy_scaled(1.0, scratch.y[m][row_count + j], scratch.z[first + j])
