"""Runs the kernels on one model and one data set. Kernels check no bounds, so callers must validate the shapes.

Rows are split into partitions of at least a millisecond, by the problem's shape alone, and the results are reduced in
order. So Ctrl-C is handled between partitions, memory does not grow with the batch, and results are bit-identical
for any thread count. That count is BLAS's, so OMP_NUM_THREADS, threadpoolctl and joblib's workers all limit it.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from cutoff.lvq.kernels import adam, layout, online, passes
from cutoff.lvq.kernels.cost import Totals
from cutoff.lvq.kernels.jit import Floats, Ints, as_read_only
from cutoff.lvq.kernels.layout import Arrays, Parameters, Rates, Samples, Scratch, round_up

_CHUNK_VALUES = 2048  # A chunk should fit the L1 cache.
_MIN_CHUNK_SIZE = 128  # Amortizes a pass over the model.
_PARTITION_FLOPS = 40_000_000  # Work is counted in multiply-adds.
_MIN_PARTITION_SIZE = 1024  # Amortizes a separate gradient buffer.
_ROW_OVERHEAD_FLOPS = 500
_ADAM_FLOPS_PER_PARAMETER = 30


def rank_classes(distances: Floats) -> tuple[Ints, Floats]:
    """Return each row's nearest class, and the margins, which overwrite this table from `Engine.map_distances`.

    A class's margin is the distance to the nearest other class minus the distance to that class.
    """
    nearest_classes = np.empty(distances.shape[1])
    passes.compute_margins(distances, nearest_classes)
    return nearest_classes.astype(np.intp), distances


def split_rows(rows: Ints, size: int) -> list[Ints]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


@cache
def _find_blas_libraries() -> list[Any]:
    """The search takes milliseconds, so it is cached. Thread limits are not."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class Engine:
    """Holds `model`, a copy of the parameters in the kernels' layout and the data's precision."""

    def __init__(self, parameters: Parameters, data: Floats, has_missing: bool) -> None:
        self.model = layout.create_model(parameters, data.dtype)
        self._data = as_read_only(data)
        self._masked = True if has_missing else None
        self._all_rows = np.arange(len(data))
        self._scratch_pool: list[Scratch] = []
        n_matrices, rank, n_features = parameters.matrices.shape
        n_prototypes = len(parameters.prototypes)
        n_projections = n_prototypes if has_missing and n_matrices else n_matrices
        self._row_flops = (n_projections * rank + 2 * n_prototypes) * n_features + _ROW_OVERHEAD_FLOPS
        self._chunk_size = round_up(min(max(_CHUNK_VALUES // n_features, _MIN_CHUNK_SIZE), len(data)))
        self._partition_size = max(_PARTITION_FLOPS // self._row_flops, _MIN_PARTITION_SIZE)

    def map_distances(self, transform: Callable[[Floats], NDArray[Any]]) -> NDArray[Any]:
        """Concatenate `transform(distances)` over the partitions. It maps (classes, rows) to one entry per row."""

        def transform_partition(rows: Ints, scratch: Scratch) -> NDArray[Any]:
            distances = np.full((self.model.classes[-1] + 1, round_up(len(rows))), math.inf)
            passes.compute_distances(self._data, rows, self.model, scratch, self._masked, distances)
            distances[:, len(rows) :] = 1.0  # Padding, which must not make numpy warn.
            if self.model.is_euclidean:
                np.sqrt(distances, out=distances)
            return transform(distances)[: len(rows)]

        return np.concatenate(list(self._map_partitions(transform_partition, self._all_rows)))

    def _create_scratch(self, row_count: int) -> Scratch:
        return layout.create_scratch(self.model, self._chunk_size, row_count, rowwise=self._masked is not None)

    def _map_partitions[Result](self, task: Callable[[Ints, Scratch], Result], rows: Ints) -> Iterator[Result]:
        def run_task(partition: Ints) -> Result:
            try:
                scratch = self._scratch_pool.pop()
            except IndexError:  # Each thread needs its own.
                scratch = self._create_scratch(self._chunk_size)
            result = task(partition, scratch)
            self._scratch_pool.append(scratch)
            return result

        partition_count = math.ceil(len(rows) / self._partition_size)
        partitions = split_rows(rows, math.ceil(len(rows) / partition_count))  # Equal sizes balance the load.
        thread_count = 1
        if len(partitions) > 1:
            thread_count = min((library.get_num_threads() or 1 for library in _find_blas_libraries()), default=1)
        if thread_count == 1:
            yield from map(run_task, partitions)
            return
        with ThreadPoolExecutor(thread_count) as pool:
            yield from pool.map(run_task, partitions)


class Trainer(Engine):
    """An engine with labels and a cost function, which can score and train."""

    def __init__(self, parameters: Parameters, samples: Samples, has_missing: bool) -> None:
        super().__init__(parameters, samples.data, has_missing)
        self._samples = samples._replace(
            data=self._data,
            labels=as_read_only(samples.labels, np.intp),
            weights=as_read_only(samples.weights, np.float64),
        )
        self._gradient = layout.allocate_arrays(self.model)  # An accumulator, which is zero between calls.
        # On small data a kernel call costs more than an epoch, so `run_epochs` accepts this many at once.
        self.epochs_per_call = max(_PARTITION_FLOPS // self._row_flops // len(self._data), 1)
        # A longer lookahead reads large matrices less often, but needs more corrections.
        self._lookahead = 32 if self._row_flops > 100_000 else 16 if self._row_flops > 10_000 else 8

    def evaluate_rows(self, rows: Ints | None, with_gradient: bool = False) -> Totals:
        """Score `rows`, or all rows if None. `with_gradient` also adds their gradient to the accumulator."""
        rows = self._all_rows if rows is None else rows

        def evaluate_into(gradient: Arrays, rows: Ints, scratch: Scratch) -> Totals:
            return passes.evaluate_rows(self._samples, rows, self.model, scratch, self._masked, gradient, with_gradient)

        def evaluate_partition(partition: Ints, scratch: Scratch) -> tuple[Totals, Arrays]:
            gradient = layout.allocate_arrays(self.model) if with_gradient else self._gradient
            return evaluate_into(gradient, partition, scratch), gradient

        if len(rows) <= self._partition_size:
            return evaluate_into(self._gradient, rows, self._scratch)
        totals = np.zeros(2)
        for partial_totals, gradient in self._map_partitions(evaluate_partition, rows):
            totals += partial_totals
            if with_gradient:
                for accumulator, partial_sum in zip(self._gradient, gradient, strict=True):
                    accumulator += partial_sum
        return float(totals[0]), float(totals[1])

    def compute_cost_and_gradient(self) -> tuple[float, Floats]:
        cost, _ = self.evaluate_rows(None, with_gradient=True)
        gradient = layout.flatten_arrays(self._gradient, self.model)
        for array in self._gradient:
            array.fill(0.0)
        return cost, gradient

    def run_epochs(self, orders: Ints, batch_size: int, steps: Floats) -> Floats:
        """Return the `costs` of `passes.run_epochs`, for at most `epochs_per_call` rows of `steps`."""
        costs = np.zeros(len(steps))
        stride = max(_PARTITION_FLOPS // self._row_flops, 32, batch_size) // batch_size * batch_size
        if len(steps) > 1:
            stride = orders.shape[1]
        for start in range(0, orders.shape[1], stride):
            rows = orders[:, start : start + stride]
            if batch_size > self._partition_size:
                costs += self.evaluate_rows(rows[0], with_gradient=True)[0]
                passes.apply_gradient(self._gradient, Rates(*steps[0].tolist()), self.model)
            elif batch_size == 1 and self._masked is None:
                online.run_epochs(self._samples, rows, self._lookahead, self.model, self._scratch, steps, costs)
            else:
                buffers = self.model, self._scratch, self._masked, self._gradient
                passes.run_epochs(self._samples, rows, batch_size, *buffers, steps, costs)
        return costs

    def create_moments(self) -> adam.Moments:
        tiny = 100 * float(np.finfo(self._data.dtype).tiny)
        return adam.Moments(layout.allocate_arrays(self.model), layout.allocate_arrays(self.model), tiny)

    def run_adam(self, rows: Ints, moments: adam.Moments, settings: adam.Settings, n_updates: int) -> float:
        """Update on each row in order, after `n_updates` earlier updates. Return the sum of the rows' costs."""
        n_parameters = self.model.prototypes.size + self.model.matrices.size
        cost = 0.0
        for part in split_rows(rows, max(_PARTITION_FLOPS // (_ADAM_FLOPS_PER_PARAMETER * n_parameters), 1)):
            cost += adam.run_updates(self._samples, part, self.model, self._row_scratch, moments, settings, n_updates)
            n_updates += len(part)
        return cost

    @cached_property
    def _scratch(self) -> Scratch:
        return self._create_scratch(max(self._chunk_size, self._lookahead + online.EXTRA_ROWS))

    @cached_property
    def _row_scratch(self) -> Scratch:
        return layout.create_scratch(self.model, self._chunk_size, row_count=1, rowwise=True)
