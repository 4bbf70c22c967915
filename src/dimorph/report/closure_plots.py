"""The figures of a closure: profiles of the anisotropy, and the barycentric map."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from dimorph.report.drawing import BLUE, GREY, ORANGE, finish, key, legend_above
from dimorph.report.findings import Block, Panel, Plots
from dimorph.turbulence.flows import STRESSES, Flow
from dimorph.turbulence.model import SST, Closure
from dimorph.turbulence.tensors import Array, eigenvalues

_COLOURS = BLUE, ORANGE, "#b0469a", "#1f8a5b", "#a68a00", "#444b55"  # of the stresses
_SOURCES = {"Boussinesq": GREY, "data": BLUE, "closure": ORANGE}
_CORNERS = np.array([[1, 0], [0, 0], [0.5, 0.75**0.5]])  # one, two and three components
_STATIONS = 5
_MAP_POINTS = 600
_LINE_POINTS = 200
_LAYERS = 1.5  # of the mesh, in each band of a profile
_VISIBLE = 0.05  # the least share of the largest component that has a profile


def flow_section(closure: Closure, flow: Flow) -> list[Block]:
    """Returns the figures that compare the closure and Boussinesq's with one flow's data."""
    remark = (
        "A point outside the triangle is unrealizable. In the profiles, circles are the data, "
        "lines the closure and dotted lines Boussinesq's."
    )
    # The shape is (3, rows, 3, 3): Boussinesq's b, the data's and the closure's.
    b = np.stack([SST.predict(*flow.inputs), flow.b, closure.predict(*flow.inputs)])
    panels: list[Panel] = [("Barycentric map", partial(_draw_map, b))]
    varying = {axis: values for axis, values in flow.coordinates.items() if np.ptp(values)}
    # The profiles run along y if that varies, or else along z, x or the rows.
    axis = next((axis for axis in "yzx" if axis in varying), "row")
    along = varying.pop(axis, np.arange(1.0, len(flow.b) + 1))
    for place, rows in _stations(along, varying):
        panels.append((f"Anisotropy{place}", partial(_draw_profile, b[:, rows], along[rows], axis)))
    return [remark, Plots(panels)]


def _stations(along: Array, others: dict[str, Array]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields a few places in the other coordinates, each with the rows of its profile in order."""
    order = np.argsort(along, kind="stable")
    if not others:
        yield "", order[:: 1 + len(order) // _LINE_POINTS]
        return
    places = np.column_stack(list(others.values()))
    distinct = np.unique(places, axis=0)
    # Bands along the profile that hold equal counts, so that a fine mesh at a wall is followed.
    across = len(along) ** (1 / (1 + len(others)))  # the points along each axis
    count = int(min(_LINE_POINTS, across / _LAYERS)) + 1
    bands = np.array_split(order, count)
    for stretch in np.array_split(distinct, min(_STATIONS, len(distinct))):
        station = stretch[len(stretch) // 2]
        label = ", ".join(f"{axis} = {v:.3g}" for axis, v in zip(others, station, strict=True))
        # Each band gives its row nearest to the station, if that is near. Each range counts as 1.
        distance = np.linalg.norm((places - station) / np.ptp(places, axis=0), axis=1)
        nearest = np.array([band[distance[band].argmin()] for band in bands])
        yield f" near {label}", nearest[distance[nearest] <= 1 / count]


def _draw_profile(b: Array, along: Array, axis: str, axes: Axes) -> None:
    """Draws the larger components of Boussinesq's, the measured and the predicted b."""
    boussinesq, measured, predicted = b
    largest = np.abs(measured).max(axis=0)
    for (name, (i, j)), colour in zip(STRESSES.items(), _COLOURS, strict=True):
        if largest[i, j] >= _VISIBLE * largest.max():
            plot = partial(axes.plot, along, color=colour)
            plot(measured[:, i, j], "o", mfc="none", ms=3.5, mew=0.7, markevery=0.025)
            plot(predicted[:, i, j], lw=1.3, label=name)
            plot(boussinesq[:, i, j], ":", lw=1)
    margin = 0.2 * np.ptp(measured) or 0.1
    axes.set_ylim(measured.min() - margin, measured.max() + margin)
    legend_above(axes)
    finish(axes, axis, "b")


def _draw_map(b: Array, axes: Axes) -> None:
    """Draws the shares of one-, two- and three-component turbulence (Banerjee et al. 2007)."""
    rows = np.random.default_rng(0).permutation(b.shape[1])[:_MAP_POINTS]
    axes.fill(*_CORNERS.T, facecolor="#f4f6f9", edgecolor="#444b55", lw=0.8)
    for values, colour in zip(b[:, rows], _SOURCES.values(), strict=True):
        low, middle, high = eigenvalues(values).T
        # With the eigenvalues λ1 ≥ λ2 ≥ λ3 of b, these sum to 1, and weight the triangle's corners.
        shares = [high - middle, 2 * (middle - low), 3 * low + 1]
        axes.plot(*_CORNERS.T @ shares, "o", color=colour, ms=2.5, mew=0, alpha=0.6)
    for label, (x, y) in {"1C": (1.07, 0), "2C": (-0.07, 0), "3C": (0.57, 0.87)}.items():
        axes.text(x, y, label, ha="center", va="center", fontsize=9)
    axes.set(xlim=(-0.15, 1.15), ylim=(-0.15, 0.93), aspect="equal")
    axes.set_axis_off()
    legend_above(axes, [key(colour, label) for label, colour in _SOURCES.items()])
