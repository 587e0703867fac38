"""The plot of a sweep or a replay: curves, thresholds, cuts and the best run."""

import io
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cutoff.curve import FloatArray, get_sign
from cutoff.errors import ParameterError
from cutoff.extras import require_extra
from cutoff.metric import Mode
from cutoff.record import RunSummary
from cutoff.report import axes
from cutoff.report.plot_data import PlotData, Plottable
from cutoff.report.text import escape_text, get_display_state
from cutoff.sweep import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")
# All colors are from Okabe and Ito's colorblind-safe palette.
_RED = "#D55E00"
_GREEN = "#009E73"
_PURPLE = "#CC79A7"


class _LineStyle(NamedTuple):
    label: str
    color: str
    width: float = 1.2
    alpha: float = 0.9


_LINE_STYLES = {
    "skipped": _LineStyle("training skipped", color="0.5", width=0.8, alpha=0.6),
    "stopped": _LineStyle("stopped early", color="#E69F00"),
    "running": _LineStyle("running", color="#56B4E9", alpha=1.0),
    "finished": _LineStyle("finished", color="#0072B2"),
}


def validate_plot_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise ParameterError(f"path must end in {', '.join(_SUFFIXES)}, got {os.fspath(path)!r}.", "path")


def plot(
    source: Sweep | Plottable | str | os.PathLike[str],
    path: str | os.PathLike[str] | None = None,
    *,
    ax: Axes | None = None,
    title: str | None = None,
) -> Figure:
    """Draw a sweep, a sweep directory or a replay. Save the figure to `path`, if given, and return it.

    A notebook displays the returned figure. To draw into an existing figure, pass its `ax`.
    """
    if path is not None:
        validate_plot_path(path)
    if isinstance(source, str | os.PathLike):
        source = Sweep(source)
    data = PlotData.from_sweep(source) if isinstance(source, Sweep) else source.to_plot_data()
    ax = ax or _create_figure().add_subplot()
    axes.set_x_scale(ax, min(data.horizon, axes.MAX_MAGNITUDE))
    axes.set_y_scale(ax, data.curves, data.mode)
    _draw_curves(ax, data)
    _draw_stops(ax, data.runs, data.mode)
    if data.lost_best is not None:
        _highlight_entry(ax, "best, but lost", data.lost_best, _PURPLE)
    if data.leader is not None:
        _highlight_entry(ax, "leader" if data.is_running else "winner", data.leader, _GREEN)
    _draw_labels(ax, data, title)
    figure = ax.figure.figure
    if path is not None:
        figure.savefig(path, dpi=130)
    return figure


def _create_figure() -> Figure:
    with require_extra("cli"):
        from matplotlib.figure import Figure

    # pyplot would keep a reference to the figure and select a backend.
    figure = Figure(figsize=(9, 5.4), layout="constrained")

    def render_png() -> bytes:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=100)
        return buffer.getvalue()

    vars(figure)["_repr_png_"] = render_png
    return figure


def _draw_curves(ax: Axes, data: PlotData) -> None:
    from matplotlib.collections import LineCollection

    groups: dict[str, list[FloatArray]] = {group: [] for group in _LINE_STYLES}
    for run, curve in zip(data.runs, data.curves, strict=True):
        is_stopped = run.state not in ("finished", "running") or run.out is not None
        if len(run.curve):
            groups["stopped" if is_stopped else run.state].append(axes.sample_points(ax, run.curve))
        if len(curve) > len(run.curve):
            groups["skipped"].append(axes.sample_points(ax, curve, run.epochs_trained))
    for group, style in _LINE_STYLES.items():
        if lines := groups[group]:
            opacity = min(1.0, max(0.07, (12 / len(lines)) ** 0.5))
            collection = LineCollection(lines, color=style.color, rasterized=len(lines) > 300)
            collection.set(linewidth=style.width * opacity**0.2, alpha=style.alpha * opacity)
            ax.add_collection(collection, autolim=False)
            label = style.label if group == "skipped" else f"{style.label} ({len(lines):,})"
            ax.plot([], [], color=style.color, label=label)
    if skipped_count := sum(get_display_state(run) == "skipped" for run in data.runs):
        ax.plot([], [], linestyle="none", label=f"repeats never started ({skipped_count:,})")


def _draw_stops(ax: Axes, runs: Sequence[RunSummary], mode: Mode) -> None:
    low, high = ax.get_ylim()
    points: dict[str, list[tuple[float, float]]] = defaultdict(list)
    thresholds: dict[float, list[float]] = defaultdict(list)
    for stop in (run.decision for run in runs):
        if stop is None or stop.value is None or not 0 < stop.epoch <= ax.get_xlim()[1]:
            continue
        if not np.isfinite(stop.value):
            points["diverged"].append((stop.epoch, low if mode == "max" else high))
        elif not low <= stop.value <= high:
            points["clipped"].append((stop.epoch, low if stop.value < low else high))
        else:
            points["cut"].append((stop.epoch, stop.value))
        if stop.threshold is not None and abs(stop.threshold) < axes.MAX_MAGNITUDE:
            thresholds[stop.epoch].append(stop.threshold)

    def draw_markers(group: str, label: str, marker: str, color: str, size: float) -> None:
        if points[group]:
            x, y = zip(*points[group], strict=True)
            ax.plot(x, y, marker, color=color, markersize=size, mew=size / 4.5, label=label, clip_on=False, zorder=4)

    cut_label = "cut" if any(run.decision for run in runs) else "would be cut"
    marker_scale = min(1.0, max(0.4, (30 / max(1, len(points["cut"]))) ** 0.25))
    draw_markers("cut", cut_label, "x", _RED, size=6.5 * marker_scale)
    draw_markers("clipped", f"{cut_label}, off the chart", "v" if mode == "max" else "^", _RED, size=6)
    draw_markers("diverged", "diverged", "D", _PURPLE, size=5)
    if thresholds:
        epochs, medians = _fit_threshold_trend(thresholds, mode).T
        medians = axes.clip_values(ax, medians)
        ax.plot(epochs, medians, "--.", color="black", linewidth=1.3, label="threshold (trend at the cuts)", zorder=5)


def _fit_threshold_trend(thresholds: dict[float, list[float]], mode: Mode) -> FloatArray:
    """Return the median of the runs' `thresholds` by epoch, pooling adjacent epochs until it is monotonic."""
    sign = get_sign(mode)
    pools: list[FloatArray] = []
    for epoch in sorted(thresholds):
        pools.append(np.array([(epoch, threshold) for threshold in thresholds[epoch]]))
        while len(pools) > 1 and sign * np.median(pools[-1][:, 1]) < sign * np.median(pools[-2][:, 1]):
            pools[-2:] = [np.concatenate(pools[-2:])]
    return np.array([np.median(pool, axis=0) for pool in pools])


def _highlight_entry(ax: Axes, role: str, entry: RunSummary, color: str) -> None:
    """Draw a run, or each repeat of a configuration, with a star at its best value."""
    runs = [run for run in entry.runs or [entry] if run.best_value is not None]
    for run in runs:
        ax.plot(*axes.sample_points(ax, run.curve).T, color=color, linewidth=1.5 if entry.runs else 2.2, zorder=6)
    label = f"{role}: {escape_text(entry.name, 40)} ({'mean ' if entry.runs else ''}{entry.best_value:.4g})"
    epochs = np.array([run.best_epoch for run in runs], float)
    values = np.clip(np.array([run.best_value for run in runs], float), *ax.get_ylim())
    size = 11 if entry.runs else 15
    ax.plot(epochs, values, "*", color=color, markersize=size, mec="white", mew=0.6, label=label, zorder=7)


def _draw_labels(ax: Axes, data: PlotData, title: str | None) -> None:
    ax.set_title(title or data.title, loc="left", pad=12, parse_math=False)
    x_suffix = " (square-root scale)" if ax.get_xscale() != "linear" else ""
    ax.set_xlabel(escape_text(data.unit, 20) + x_suffix, parse_math=False)
    y_suffix = {"log": " (log scale)", "function": " (log scale of the gap to 1)"}.get(ax.get_yscale(), "")
    ax.set_ylabel(escape_text(data.monitor or "metric", 40) + y_suffix, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    handles, _ = ax.get_legend_handles_labels()
    if handles:
        legend = ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.11), ncols=3, frameon=False, fontsize=9)
        for text in legend.get_texts():
            text.set_parse_math(False)
