"""The figures of a closure: profiles of the anisotropy, and the barycentric map."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from dimorph.report.closure_comparison import Comparison
from dimorph.report.drawing import BLUE, GREY, ORANGE, finish, key, legend_above
from dimorph.report.findings import Block, Draw, Plots, Sentences
from dimorph.turbulence.flows import STRESSES
from dimorph.turbulence.tensors import barycentric

_COLOURS = dict(
    zip(STRESSES, (BLUE, ORANGE, "#b0469a", "#1f8a5b", "#a68a00", "#444b55"), strict=True)
)
_CORNERS = np.array([[1, 0], [0, 0], [0.5, 0.75**0.5]])  # one, two and three components
_STATIONS = 5
_MAP_POINTS = 600
_LINE_POINTS = 400


def flow_section(comparison: Comparison) -> list[Block]:
    remark = (
        "A point outside the triangle is unrealizable. In the profiles, circles are the data, "
        "lines the closure and dotted lines Boussinesq's."
    )
    barycentric_map = "Barycentric map", partial(draw_map, comparison)
    return [Sentences([remark]), Plots([barycentric_map, *profiles(comparison)])]


def profiles(comparison: Comparison) -> Iterator[tuple[str, Draw]]:
    """Along y where the file has it, at a few stations of the other coordinates."""
    flow = comparison.flow
    varying = {axis: values for axis, values in flow.coordinates.items() if np.ptp(values)}
    axis = next((axis for axis in "yzx" if axis in varying), "row")
    along = varying.pop(axis, np.arange(1.0, len(flow.b) + 1))
    for place, rows in _stations(along, varying):
        rows = rows[np.argsort(along[rows], kind="stable")][:: -(-len(rows) // _LINE_POINTS)]
        yield f"Anisotropy{place}", partial(_draw_profile, comparison, rows, along[rows], axis)


def _stations(along: NDArray, others: dict[str, NDArray]) -> Iterator[tuple[str, NDArray]]:
    if not others:
        yield "", np.arange(len(along))
        return
    places = np.column_stack(list(others.values()))
    distinct = np.unique(places, axis=0)
    scaled = (places - places.min(axis=0)) / np.ptp(places, axis=0)
    # Bands along the profile that hold equal counts, so that a fine mesh at a wall is followed.
    count = int(min(60, len(along) ** (1 / (1 + len(others))) / 1.5)) + 1
    bands = np.array_split(np.argsort(along, kind="stable"), count)
    wanted = np.linspace(0, len(distinct), 2 * _STATIONS + 1)[1::2].astype(int)
    for station in distinct[np.unique(wanted)]:
        exact = np.flatnonzero((places == station).all(axis=1))
        label = ", ".join(f"{axis} = {v:.3g}" for axis, v in zip(others, station, strict=True))
        if len(exact) >= count:
            yield f" at {label}", exact
            continue
        distance = np.linalg.norm(scaled - scaled[exact[0]], axis=1)
        nearest = np.array([band[distance[band].argmin()] for band in bands])
        yield f" near {label}", nearest[distance[nearest] <= 1 / count]


def _draw_profile(
    comparison: Comparison, rows: NDArray, along: NDArray, axis: str, axes: Axes
) -> None:
    measured = comparison.flow.b
    largest = np.abs(measured).max(axis=0)
    shown = {name: ij for name, ij in STRESSES.items() if largest[ij] >= 0.05 * largest.max()}
    circles: dict[str, Any] = {"marker": "o", "ls": "", "mfc": "none", "ms": 3.5, "mew": 0.7}
    for name, (i, j) in shown.items():
        axes.plot(along, measured[rows, i, j], color=_COLOURS[name], markevery=0.025, **circles)
    low, high = axes.get_ylim()
    axes.set_ylim(low - 0.15 * (high - low), high + 0.15 * (high - low))
    for name, (i, j) in shown.items():
        axes.plot(along, comparison.closure[rows, i, j], color=_COLOURS[name], lw=1.3, label=name)
        axes.plot(along, comparison.boussinesq[rows, i, j], ":", color=_COLOURS[name], lw=1)
    legend_above(axes)
    finish(axes, axis, "b")


def draw_map(comparison: Comparison, axes: Axes) -> None:
    """Outside the triangle, a point is unrealizable."""
    count = len(comparison.flow.b)
    rows = np.random.default_rng(0).choice(count, min(count, _MAP_POINTS), replace=False)
    axes.fill(*_CORNERS.T, facecolor="#f4f6f9", edgecolor="#444b55", lw=0.8)
    sets = {
        "Boussinesq": (comparison.boussinesq, GREY),
        "data": (comparison.flow.b, BLUE),
        "closure": (comparison.closure, ORANGE),
    }
    for b, colour in sets.values():
        axes.plot(*(barycentric(b[rows]) @ _CORNERS).T, "o", color=colour, ms=2.5, mew=0, alpha=0.6)
    for corner, label, side in zip(_CORNERS, ("1C", "2C", "3C"), (1, -1, 1), strict=True):
        axes.text(corner[0] + 0.07 * side, corner[1], label, ha="center", va="center", fontsize=9)
    axes.set(xlim=(-0.15, 1.15), ylim=(-0.15, 0.93), aspect="equal")
    axes.set_axis_off()
    legend_above(axes, [key(colour, label) for label, (_, colour) in sets.items()])
