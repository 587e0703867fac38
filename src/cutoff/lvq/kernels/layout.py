"""The kernels' padded buffers, and conversion to and from an estimator's arrays.

There are P prototypes of d features, grouped by class, and M matrices of rank r. GLVQ has M = 0 and r = d.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from cutoff.lvq.kernels import simd
from cutoff.lvq.kernels.jit import Floats, Ints

_CACHE_LINE_BYTES = 64


class Parameters(NamedTuple):
    """A model in the estimator's layout."""

    prototypes: Floats  # (P, d)
    matrices: Floats  # (M, r, d)
    classes: Ints  # (P,)
    matrix_indices: Ints  # (P,) the index of each prototype's matrix, ascending
    is_euclidean: bool  # Distances are not squared.
    unit_norm: bool


class Arrays(NamedTuple):
    """One float per parameter, such as its value or its gradient. d and r are padded with zeros."""

    prototypes: Floats  # (P, d)
    matrices: Floats  # (M, d, r) each transposed, so that projecting needs no transpose


class Model(NamedTuple):
    """A model in the kernels' layout.

    Prototypes are relative to an origin inside the data, so that a difference of projections loses no precision.
    Normalization is deferred: Omega = A / |A|, and a steepest descent update of A does not depend on |A|, so |A|
    only scales the distances.
    """

    prototypes: Floats  # As in Arrays.
    matrices: Floats  # Each A, as in Arrays.
    scales: Floats  # (max(M, 1),) 1 / |A|^2
    origin: Floats  # (d,)
    classes: Ints
    matrix_indices: Ints
    bounds: Ints  # (max(M, 1) + 1,) matrix m belongs to prototypes bounds[m]:bounds[m + 1]
    n_features: int
    rank: int
    is_euclidean: bool
    unit_norm: bool


class Samples(NamedTuple):
    """The training data, and the activation function of the cost."""

    data: Floats  # (samples, d), not padded
    labels: Ints
    weights: Floats  # Empty when all are 1.
    activation: int  # An index into cost.ACTIVATIONS.
    beta: float


class Rates(NamedTuple):
    """A factor for each kind of parameter, such as a step size."""

    prototypes: float
    matrices: float


class Scratch(NamedTuple):
    """Buffers for a chunk of n rows, followed by space for one matrix's prototypes."""

    chunk_size: int  # Rows per chunk, a multiple of BLOCK_ROWS.
    x: Floats  # (n, d) rows minus the origin
    y: Floats  # (max(M, 1), n, r) their projections; in GLVQ, x itself
    z: Floats  # (P, r) the prototypes' projections; in GLVQ, the prototypes themselves
    labels: Floats  # (n,)
    weights: Floats  # (n,)
    distances: Floats  # (P, n) squared
    winners: Floats  # (2, n) the nearest prototype of the row's class, and of any other
    derivatives: Floats  # (2, n) the cost's derivative c by the distance to each winner
    residual_sums: Floats  # (P, r) the sum of c u over each prototype's samples; zero between calls
    left: Floats  # (M, n, d) and
    right: Floats  # (M, n, r): the gradient of matrix m is 2 left[m]' right[m]
    counts: Ints  # (M,) rows of left and right in use; zero between calls


def round_up(count: int, multiple: int = simd.BLOCK_ROWS) -> int:
    return -(-count // multiple) * multiple


def _allocate_padded(dtype: DTypeLike, *shape: int) -> Floats:
    """Return zeros that are aligned to a cache line, with rows padded to whole vectors."""
    item_size = np.dtype(dtype).itemsize
    shape = (*shape[:-1], round_up(shape[-1], simd.REGISTER_BYTES // item_size))
    buffer = np.zeros(math.prod(shape) * item_size + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, offset=-buffer.ctypes.data % _CACHE_LINE_BYTES)


def allocate_arrays(model: Model) -> Arrays:
    dtype = model.prototypes.dtype
    return Arrays(_allocate_padded(dtype, *model.prototypes.shape), _allocate_padded(dtype, *model.matrices.shape))


def create_model(parameters: Parameters, dtype: DTypeLike) -> Model:
    n_matrices, rank, n_features = parameters.matrices.shape
    n_columns = round_up(n_features) if n_matrices else n_features  # A matrix is read eight features at a time.
    model = Model(
        prototypes=_allocate_padded(dtype, len(parameters.prototypes), n_columns),
        matrices=_allocate_padded(dtype, n_matrices, n_columns, rank),
        scales=np.empty(max(n_matrices, 1)),
        origin=_allocate_padded(dtype, n_columns),
        classes=parameters.classes.astype(np.intp),
        matrix_indices=parameters.matrix_indices.astype(np.intp),
        bounds=parameters.matrix_indices.searchsorted(np.arange(max(n_matrices, 1) + 1)),
        n_features=n_features,
        rank=rank,
        is_euclidean=parameters.is_euclidean,
        unit_norm=parameters.unit_norm,
    )
    # The median is robust to an outlying prototype.
    model.origin[:n_features] = np.sort(parameters.prototypes, axis=0)[len(parameters.prototypes) // 2]
    write_parameters(model, parameters)
    return model


def write_parameters(model: Model, parameters: Parameters) -> None:
    _, rank, n_features = parameters.matrices.shape
    model.prototypes[:, :n_features] = parameters.prototypes - model.origin[:n_features]
    model.matrices[:, :n_features, :rank] = parameters.matrices.swapaxes(1, 2)
    model.scales.fill(1.0)


def read_variables(model: Model) -> Floats:
    """Return the parameters as one flat array in the estimator's order."""
    norms = np.sqrt(model.scales, dtype=model.matrices.dtype)
    arrays = Arrays(prototypes=model.prototypes + model.origin, matrices=model.matrices * norms[:, None, None])
    return flatten_arrays(arrays, model)


def flatten_arrays(arrays: Arrays, model: Model) -> Floats:
    """Convert arrays in the kernels' layout to one flat array in the estimator's."""
    matrices = arrays.matrices[:, : model.n_features, : model.rank].swapaxes(1, 2)
    return np.concatenate([arrays.prototypes[:, : model.n_features], matrices], axis=None)


def create_scratch(model: Model, chunk_size: int, row_count: int, rowwise: bool) -> Scratch:
    dtype = model.prototypes.dtype
    n_prototypes, n_features = model.prototypes.shape
    n_matrices, _, rank = model.matrices.shape
    if rowwise:
        row_count = max(2 * row_count, n_prototypes + 1)
    elif n_matrices:
        row_count += int(np.bincount(model.matrix_indices).max())
    row_count = round_up(row_count)
    x = _allocate_padded(dtype, row_count, n_features)
    y = _allocate_padded(dtype, n_matrices, row_count, rank) if n_matrices else x[None]
    in_place = n_matrices <= 1 and not rowwise  # With one matrix, x and y serve as the gradient's factors.
    return Scratch(
        chunk_size=chunk_size,
        x=x,
        y=y,
        z=_allocate_padded(dtype, n_prototypes, rank) if n_matrices or rowwise else model.prototypes,
        labels=np.zeros(row_count),
        weights=np.zeros(row_count),
        distances=np.zeros((n_prototypes, row_count)),
        winners=np.zeros((2, row_count)),
        derivatives=np.zeros((2, row_count)),
        residual_sums=_allocate_padded(dtype, n_prototypes, n_features if rowwise else rank),
        left=x[None] if in_place else _allocate_padded(dtype, n_matrices, row_count, n_features),
        right=y if in_place else _allocate_padded(dtype, n_matrices, row_count, rank),
        counts=np.zeros(n_matrices, np.intp),
    )
