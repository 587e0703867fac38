"""Kernels on unpadded arrays, for operations that would take many numpy calls or a copy of the data."""

import math

from cutoff.lvq.kernels.jit import Floats, Ints, compile_entry_point
from cutoff.lvq.kernels.views import as_view


@compile_entry_point
def normalize_rows(rows: Floats, tolerance: float) -> None:
    """Scale each row to unit norm in place, unless its norm is 0 or within `tolerance` of 1."""
    for i in range(len(rows)):
        row = as_view(rows)[i]
        squares = 0.0
        for k in range(len(row)):
            squares += float(row[k]) * float(row[k])
        norm = math.sqrt(squares) if squares < math.inf else math.nan
        if norm != 0.0 and not abs(norm - 1.0) < tolerance:
            for k in range(len(row)):
                row[k] = row[k] / norm


@compile_entry_point
def sum_by_class(
    data: Floats, labels: Ints, weights: Floats, centers: Floats, thresholds: Floats, sums: Floats, totals: Floats
) -> None:
    """Add each row's weighted values to its class's `sums`, and its weight to `totals` for each non-missing feature.

    A row is skipped if its squared distance from `centers[label]` exceeds `thresholds[label]`.
    """
    for i in range(len(data)):
        row = as_view(data)[i]
        label = labels[i]
        if thresholds[label] < math.inf:
            squares = 0.0
            for k in range(len(row)):
                difference = row[k] - centers[label, k]
                squares += 0.0 if math.isnan(difference) else difference * difference
            if squares > thresholds[label]:
                continue
        class_sums = as_view(sums)[label]
        class_totals = as_view(totals)[label]
        weight = weights[i]
        for k in range(len(row)):
            is_present = row[k] == row[k]
            class_sums[k] += weight * row[k] if is_present else 0.0
            class_totals[k] += weight if is_present else 0.0
