"""The report on a system of differential equations: paths over the data, and phase portraits."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dimorph.formula.export.mathml import to_mathml
from dimorph.formula.export.several import Output, export_several
from dimorph.io.files import PathLike
from dimorph.io.overwriting import REPORT, write_output
from dimorph.model.system import Course, Dynamics
from dimorph.report import markup, page, plots
from dimorph.report.system_findings import SystemFindings

MOST_RUNS, MOST_DOTS, MOST_PORTRAITS = 10, 2000, 3
FINE = 400  # points of a curve


def write_system_report(path: PathLike, findings: SystemFindings, runs: Sequence[Course]) -> None:
    system, names = findings.system, findings.model.names
    sides = dict(zip(names, system.formulas, strict=True))
    outputs = {name: Output(own.export, own.arguments) for name, own in sides.items()}
    sides |= {f"{name}({', '.join(part.variables)})": part for name, part in system.parts.items()}
    typeset = (to_mathml(own.tree, own.variables, left) for left, own in sides.items())
    # A name such as dx/dt is bracketed for use within a formula, but here it stands alone.
    typeset = (re.sub(r"\[([^<]*)\](</mtext><mo>=)", r"\1\2", line, count=1) for line in typeset)
    states, rivals = findings.state_figures(), markup.formula_table(findings.rival_figures(), 0)
    remarks = ["Dots are readings, and lines are simulated. Each run has a colour."] * bool(runs)
    remarks += [f"The first {MOST_RUNS} runs are shown."] * (len(runs) > MOST_RUNS)
    if len(system.names.variables) > 2:
        remarks.append("A phase portrait has arrows only if its two states settle their own rates.")
    ranges = zip(system.names.variables, findings.model.models[0].training.ranges, strict=True)
    export = partial(export_several, outputs, name="formula")
    body = f"""<div class="equation">
{"".join(f'<div class="hanging">{line}</div>' for line in typeset)}
</div>
<div class="scroll">{markup.table(states[0], (row.values() for row in states))}</div>
{markup.paragraph(findings.verdict())}
<h2>The paths</h2>
{markup.paragraph(remarks)}
<div class="figures">{"".join(page.figure(*own) for own in _panels(findings, runs))}</div>
{f'<h2>Rivals</h2><div class="scroll">{rivals}</div>' * bool(system.rivals[1:])}
<h2>Exports</h2>
{"".join(page.export_section(export, language) for language in page.EXPORTS)}
<h2>Data</h2>
<p>Away from the paths that were measured, the equations are an extrapolation.</p>
{markup.table(("variable", "from", "to"), ((n, f"{a:.6g}", f"{b:.6g}") for n, (a, b) in ranges))}
{markup.paragraph(findings.notes)}"""
    write_output(path, page.document("Differential equations", body), REPORT)


def overview(findings: SystemFindings, runs: Sequence[Course]) -> Figure:
    panels = _panels(findings, runs)
    across, down = min(len(panels), 3), -(-len(panels) // 3)
    figure = plots.new_figure(across, down)
    for k, (_, draw) in enumerate(panels):
        with np.errstate(all="ignore"):
            draw(figure.add_subplot(down, across, k + 1))
    return figure


def _panels(findings: SystemFindings, runs: Sequence[Course]) -> list[tuple[str, plots.Draw]]:
    system, states = findings.system, findings.system.names.states
    box = np.array(findings.model.models[0].training.ranges)
    drawn = [_drawn(system, run) for run in runs[:MOST_RUNS]]
    panels: list[tuple[str, plots.Draw]] = [
        (f"{name} over time", partial(_draw_state, system, drawn, j))
        for j, name in enumerate(states * bool(runs))
    ]
    for pair in [*combinations(range(len(states)), 2)][:MOST_PORTRAITS]:
        panels.append(("Phase portrait", partial(_draw_portrait, system, drawn, box, pair)))
    if len(states) == 1:
        panels.append(("Phase portrait", partial(_draw_rate, system, drawn, box)))
    return panels


def _drawn(system: Dynamics, run: Course) -> tuple[Course, np.ndarray, np.ndarray]:
    """With fewer readings, and the times and states of a smooth path."""
    times, path, d = run.times, run.path, run.path.shape[1]
    if len(times) < FINE:
        times = np.union1d(times, np.linspace(times[0], times[-1], FINE))
        inputs = [np.interp(times, run.times, own) for own in run.values.T[d:]]
        path = system.simulate(path[0], times, np.reshape(inputs, (-1, len(times))).T)
    rows = slice(None, None, -(-len(run.times) // MOST_DOTS))
    return Course(*(own[rows] for own in run)), times, path


def _colour(run: int) -> str | tuple:
    return (plots.BLUE, plots.ORANGE)[run] if run < 2 else colormaps["tab10"](run)


def _dots(axes: Axes, x: np.ndarray, y: np.ndarray, run: int) -> None:
    size = 4 if len(x) < 50 else 2.5
    axes.plot(x, y, "o", color=_colour(run), ms=size, alpha=0.6, mew=0, zorder=3)


def _draw_state(system: Dynamics, runs: list, j: int, axes: Axes) -> None:
    for k, (run, times, path) in enumerate(runs):
        _dots(axes, run.times, run.values[:, j], k)
        axes.plot(times, path[:, j], color=_colour(k), lw=1.1)
    dots = np.concatenate([run.values[:, j] for run, _, _ in runs])
    plots.frame(axes, dots, np.concatenate([path[:, j] for _, _, path in runs]))
    plots.finish(axes, system.names.time, system.names.states[j])


def _draw_portrait(
    system: Dynamics, runs: list, box: np.ndarray, pair: tuple[int, int], axes: Axes
) -> None:
    names, formulas = [system.names.states[j] for j in pair], [system.formulas[j] for j in pair]
    margins = 0.1 * (np.ptp(box, axis=1) + (box[:, 0] == box[:, 1]))
    x, y = (np.linspace(box[j, 0] - margins[j], box[j, 1] + margins[j], 40) for j in pair)
    if all({*formula.used_variables} <= {*names} for formula in formulas):
        grid = dict(zip(names, np.meshgrid(x, y), strict=True))
        u, v = (np.ma.masked_invalid(formula(grid)) for formula in formulas)
        axes.streamplot(x, y, u, v, color="#c3cad3", linewidth=0.6, density=0.8, arrowsize=0.7)
    for k, (run, _, path) in enumerate(runs):
        _dots(axes, run.values[:, pair[0]], run.values[:, pair[1]], k)
        axes.plot(*path.T[[*pair]], color=_colour(k), lw=1.1, zorder=3)
    axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    plots.finish(axes, *names)


def _draw_rate(system: Dynamics, runs: list, box: np.ndarray, axes: Axes) -> None:
    """Of a lone state: against itself, and with inputs along each run."""
    (formula,) = system.formulas
    axes.axhline(0, color=plots.GREY, lw=1)
    if not system.names.inputs:
        axes.plot(x := np.linspace(box[0, 0], box[0, 1], FINE), formula(x), color=plots.BLUE)
    for k, (run, _, _) in enumerate(runs if system.names.inputs else ()):
        axes.plot(run.path, formula(np.c_[run.path, run.values[:, 1:]]), color=_colour(k), lw=1.1)
    plots.finish(axes, system.names.states[0], system.names.rates[0])
