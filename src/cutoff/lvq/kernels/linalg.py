"""Vector operations and matrix products on padded arrays.

BLAS first packs its operands, which for a mini-batch can take as long as the product, and its threads can be limited
only process-wide. These products keep a tile of eight rows of the result in registers instead.
"""

from cutoff.lvq.kernels import simd
from cutoff.lvq.kernels.jit import Floats, compile_function, compile_inline
from cutoff.lvq.kernels.simd import BLOCK_ROWS, Simd


@compile_inline
def compute_dot(a: Floats, b: Floats) -> float:
    products = simd.make_zero_vector(a)
    for k in range(0, len(a), simd.get_width(a)):
        products += simd.load_vector(a, k) * simd.load_vector(b, k)
    return float(simd.reduce_sum(products))


@compile_inline
def compute_squared_distance(a: Floats, b: Floats) -> float:
    squares = simd.make_zero_vector(a)
    for k in range(0, len(a), simd.get_width(a)):
        difference = simd.load_vector(a, k) - simd.load_vector(b, k)
        squares += difference * difference
    return float(simd.reduce_sum(squares))


@compile_inline
def copy_scaled(factor: float, a: Floats, out: Floats) -> None:
    for k in range(0, len(out), simd.get_width(out)):
        simd.store_vector(out, k, factor * simd.load_vector(a, k))


@compile_inline
def add_scaled(factor: float, a: Floats, out: Floats, clear_source: bool = False) -> None:
    """out += factor a. With `clear_source`, also set `a` to zero."""
    for k in range(0, len(out), simd.get_width(out)):
        simd.add_to_vector(out, k, factor * simd.load_vector(a, k))
        if clear_source:
            simd.store_vector(a, k, simd.make_zero_vector(a))


@compile_inline
def subtract_rows(a: Floats, b: Floats, out: Floats) -> None:
    for k in range(0, len(out), simd.get_width(out)):
        simd.store_vector(out, k, simd.load_vector(a, k) - simd.load_vector(b, k))


@compile_inline
def clear_row(out: Floats) -> None:
    for k in range(0, len(out), simd.get_width(out)):
        simd.store_vector(out, k, simd.make_zero_vector(out))


@compile_inline
def center_row(row: Floats, origin: Floats, out: Floats) -> None:
    """out = row - origin, for an unpadded row of the data."""
    last = len(row) - simd.get_width(row)  # The last vector may overlap the previous one.
    if last < 0:
        for k in range(len(row)):
            out[k] = row[k] - origin[k]
        return
    for k in range(0, last, simd.get_width(row)):
        simd.store_vector(out, k, simd.load_vector(row, k) - simd.load_vector(origin, k))
    simd.store_vector(out, last, simd.load_vector(row, last) - simd.load_vector(origin, last))


@compile_inline
def _get_tile_width(array: Floats) -> int:
    return int(simd.get_width(array) * (2 if simd.fits_two_blocks() else 1))


@compile_inline
def _write_block(block: Simd, factor: float, accumulate: bool, out: Floats, i: int, j: int) -> None:
    simd.store_block(out, i, j, factor * block + simd.load_block(out, i, j) if accumulate else block)


@compile_inline
def _multiply_tile(
    a: Floats, i_stride: int, k_stride: int, b: Floats, factor: float, accumulate: bool, out: Floats, i: int, j: int
) -> None:
    """Compute the tile at (i, j) of a product whose left factor has a.flat[i * i_stride + k * k_stride] at (i, k)."""
    first = simd.make_zero_block(b)
    next_j = j + simd.get_width(b)
    if simd.fits_two_blocks() and next_j < out.shape[1]:
        second = simd.make_zero_block(b)
        for k in range(len(b)):
            column = simd.load_column(a, i * i_stride + k * k_stride, i_stride)
            first += column * simd.load_vector(b[k], j)
            second += column * simd.load_vector(b[k], next_j)
        _write_block(second, factor, accumulate, out, i, next_j)
    else:
        for k in range(len(b)):
            first += simd.load_column(a, i * i_stride + k * k_stride, i_stride) * simd.load_vector(b[k], j)
    _write_block(first, factor, accumulate, out, i, j)


@compile_inline
def _multiply_row(row: Floats, b: Floats, out: Floats) -> None:
    for j in range(0, len(out), simd.get_width(out)):
        products = simd.make_zero_block(b)
        for k in range(0, len(b), BLOCK_ROWS):
            products += simd.load_column(row, k, 1) * simd.load_block(b, k, j)
        simd.store_vector(out, j, simd.sum_columns(products))


@compile_function
def multiply_matrices(a: Floats, b: Floats, n_features: int, out: Floats) -> None:
    """out = a b, where the rows of b from `n_features` on are padding."""
    row_count = len(a)
    tiled_count = row_count - row_count % BLOCK_ROWS
    if tiled_count and row_count - tiled_count > 2:  # Three single rows cost as much as one overlapping tile.
        tiled_count = row_count
    for j in range(0, out.shape[1], _get_tile_width(out)):
        for i in range(0, tiled_count, BLOCK_ROWS):
            _multiply_tile(a, a.shape[1], 1, b[0:n_features], 1.0, False, out, min(i, row_count - BLOCK_ROWS), j)
    for i in range(tiled_count, row_count):
        _multiply_row(a[i], b, out[i])


@compile_function
def add_outer_products(factor: float, left: Floats, right: Floats, out: Floats) -> None:
    """out += factor left' right"""
    for i in range(0, len(out), BLOCK_ROWS):
        for j in range(0, out.shape[1], _get_tile_width(out)):
            _multiply_tile(left, 1, left.shape[1], right, factor, True, out, i, j)


@compile_inline
def add_row_dots(factor: float, matrix: Floats, i: int, row: Floats, out: Floats) -> None:
    """out[i : i + 8] += factor matrix[i : i + 8] @ row"""
    products = simd.make_zero_block(matrix)
    for k in range(0, len(row), simd.get_width(row)):
        products += simd.load_block(matrix, i, k) * simd.load_vector(row, k)
    simd.store_vector(out, i, simd.load_f64x8(out, i) + factor * simd.sum_rows(products))


@compile_function
def add_transposed_product(factor: float, a: Floats, b: Floats, out: Floats) -> None:
    """out += factor a b'"""
    for j in range(0, len(b), BLOCK_ROWS):
        for i in range(len(a)):
            add_row_dots(factor, b, j, a[i], out[i])
