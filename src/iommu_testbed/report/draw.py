"""Draws a chart one column wide, with the same bytes whatever the user's Matplotlib settings."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from matplotlib.transforms import Bbox

from iommu_testbed.catalog.benchmarks import Value
from iommu_testbed.catalog.reader import MODES
from iommu_testbed.report import wording
from iommu_testbed.report.charts import Chart

# Okabe and Ito's colours suit colour-blind readers. Markers, dashes and hatches differ in grey.
_COLOURS = ("#555555", "#56B4E9", "#009E73", "#D55E00", "#0072B2", "#CC79A7", "#E69F00", "#000000")
_MARKERS = "os^DvPX*"
_DASHES = ("-", "--", "-.", ":")
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----", "++++", "oo")
_STYLE: dict[str, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "grid.color": "#e3e3e3",
    "grid.linewidth": 0.5,
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "text.parse_math": False,  # A label's dollar signs are text.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "iommu-testbed",
}
_METADATA: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": dict.fromkeys(["CreationDate", "Creator", "Producer"]),
}


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _look(chart: Chart, label: str) -> int:
    """Which colour and marker a line has. The four modes always have the same."""
    if not set(chart.lines) <= set(chart.arms):
        return (list(chart.lines).index(label) + 3) % len(_COLOURS)
    others = [arm for arm in chart.arms if arm not in MODES]
    return [*MODES, *others].index(label) % len(_COLOURS)


def _tick(value: float, _position: object = None) -> str:
    for size, suffix in ((2**30, "Gi"), (2**20, "Mi"), (2**10, "Ki")):
        if value >= size and value % size == 0:
            return f"{value // size:.0f}{suffix}"
    return wording.number(value)


def _text(value: Value, width: int) -> str:
    return textwrap.fill(wording.plain(wording.value(value)), width, max_lines=3, placeholder="...")


def _name_ticks(axes: Axes, names: list[Value]) -> None:
    labels = [_text(name, 16) for name in names]
    crowded = max(map(len, labels)) * len(labels) > 48
    slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if crowded else {}
    axes.set_xticks(range(len(labels)), labels, **slant)


def _bars(axes: Axes, chart: Chart) -> None:
    groups = list(dict.fromkeys(mark[0] for marks in chart.lines.values() for mark in marks))
    alone = groups == [""]
    width = 0.8 / len(chart.lines)
    for index, (label, marks) in enumerate(chart.lines.items()):
        y, low, high = np.array([mark[1:] for mark in marks]).T
        shift = (index + 0.5) * width - 0.4
        bars = axes.bar(
            [index] if alone else [groups.index(mark[0]) + shift for mark in marks],
            y,
            0.65 if alone else width,
            yerr=None if np.isnan(low).all() else np.nan_to_num(np.abs([y - low, high - y])),
            color=_COLOURS[look := _look(chart, label)],
            hatch=_HATCHES[look],
            edgecolor="black",
            linewidth=0.4,
            error_kw={"elinewidth": 0.7, "capsize": 1.5, "capthick": 0.7},
        )
        # A bar of no height would pass for a missing one.
        few = len(groups) * len(chart.lines) <= 6
        labels = [wording.number(value) if few or value == 0 else "" for value in y]
        axes.bar_label(bars, labels, padding=2, fontsize=7)
    _name_ticks(axes, list(chart.lines) if alone else groups)
    axes.margins(y=0.12)
    if all(mark[1] >= 0 for marks in chart.lines.values() for mark in marks):
        axes.set_ylim(bottom=0)


def _curves(axes: Axes, chart: Chart) -> None:
    xs = list(dict.fromkeys(mark[0] for marks in chart.lines.values() for mark in marks))
    numbers = [float(x) for x in xs if not isinstance(x, str | bool)]
    named = len(numbers) < len(xs)
    for label, marks in chart.lines.items():
        rows = sorted((xs.index(m[0]) if named else float(m[0]), *m[1:]) for m in marks)
        x, y, low, high = np.array(rows).T
        look = _look(chart, label)
        if chart.kind == "cdf":
            axes.step(x, y, where="post", color=_COLOURS[look], ls=_DASHES[look % len(_DASHES)])
        else:
            axes.plot(
                x,
                y,
                color=_COLOURS[look],
                marker=_MARKERS[look],
                ls=_DASHES[look % len(_DASHES)],
                clip_on=False,
            )
            axes.fill_between(x, low, high, color=_COLOURS[look], alpha=0.18, linewidth=0)
    if named:
        _name_ticks(axes, xs)
    elif min(numbers) > 0 and max(numbers) >= 30 * min(numbers):
        axes.set_xscale("log", base=10 if chart.kind == "cdf" else 2)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        axes.xaxis.set_major_formatter(FuncFormatter(_tick))
    else:
        whole = all(x.is_integer() for x in numbers)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10]))
    ys = [mark[1] for marks in chart.lines.values() for mark in marks]
    if chart.kind == "overhead":
        axes.axhline(0, color="black", linewidth=0.6, zorder=1)
        if chart.y_range:
            pad = 0.05 * (chart.y_range[1] - chart.y_range[0])
            axes.set_ylim(chart.y_range[0] - pad, chart.y_range[1] + pad)
    elif min(ys) > 0 and max(ys) >= 100 * min(ys):
        axes.set_yscale("log")
        axes.yaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: wording.number(y)))
    elif min(ys) >= 0:
        axes.set_ylim(bottom=0)


def figure(chart: Chart) -> Figure:
    with style():
        drawn = Figure(figsize=(3.4, 2.5), layout="constrained")
        axes = drawn.add_subplot()
        (_bars if chart.kind == "bars" else _curves)(axes, chart)
        if not any(mark[1] for marks in chart.lines.values() for mark in marks):
            axes.set(ylim=(0, 1), yticks=[0])
        axes.grid(axis="y" if chart.kind == "bars" else "both")
        axes.set_xlabel(_text(chart.x_label, 48))
        axes.set_ylabel(_text(chart.y_label, 34))
        drawn.suptitle(_text(chart.title, 52), fontsize=8)
        if chart.caveat:
            axes.set_title(chart.caveat.upper(), color="#B00020", fontsize=7)
        if chart.kind != "bars":
            handles: list[Any] = axes.get_lines()[: len(chart.lines)]
        else:
            by_arm = all(mark[0] == "" for marks in chart.lines.values() for mark in marks)
            handles = [] if by_arm else [c for c in axes.containers if hasattr(c, "patches")]
        if handles:
            labels = [_text(label, 20) for label in chart.lines]
            columns = max(1, min(4, 52 // (max(map(len, labels)) + 6)))
            drawn.legend(
                handles,
                labels,
                loc="outside lower center",
                ncols=columns,
                columnspacing=1,
                handlelength=2.6,
            )
        return drawn


def render(drawn: Figure) -> dict[str, bytes]:
    """A figure's files, by suffix."""
    files = {}
    with style():
        # The layout solver's last digits can vary between runs, and SVG ids are hashed from them.
        drawn.draw_without_rendering()
        drawn.set_layout_engine(None)
        for axes in drawn.axes:
            axes.set_position(Bbox(axes.get_position().get_points().round(4)))
        for suffix, metadata in _METADATA.items():
            buffer = io.BytesIO()
            drawn.savefig(buffer, format=suffix, metadata=metadata)
            files[suffix] = buffer.getvalue()
    return files
