"""The figures. A line is the mean of the runs, and its band spans them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dimorph.studies.recombination.experiments import BLOCK_SIZES, MUTATION_RATES, Results
from dimorph.studies.recombination.outcome import PLATEAU_END, Outcome
from dimorph.studies.recombination.predictions import VERSIONS, predict
from dimorph.studies.recombination.tables import KINDS, best_information, frame
from dimorph.studies.style import COLOURS, draw_runs, panels, to_png

_KIND_COLOURS = dict(zip(KINDS, COLOURS, strict=False))
_BLOCK_COLOURS = dict(zip(BLOCK_SIZES, COLOURS, strict=False))
_DASHES = {"paper": ":", "paper_mended": "-.", "corrected": "--"}


def _having(outcomes: list[Outcome], **values: object) -> list[Outcome]:
    return [
        outcome
        for outcome in outcomes
        if all(getattr(outcome.setting, name) == value for name, value in values.items())
    ]


def _draw_curve(panel: Axes, runs: np.ndarray, colour: str, label: str) -> None:
    """Time is logarithmic, since one panel holds runs of 20 generations and of 2,000."""
    draw_runs(panel, np.arange(1, runs.shape[1]), runs[:, 1:], colour, label)
    panel.set(xscale="log", xlabel="Generation")


def _draw_theory(panel: Axes, outcome: Outcome, colours: Mapping[str, str]) -> None:
    for version, curve in predict(outcome.setting).items():
        x, dashes = np.arange(1, len(curve)), _DASHES[version]
        panel.plot(x, curve[1:], dashes, color=colours.get(version, "black"), lw=1)
        panel.plot([], [], dashes, color="black", lw=1, label=VERSIONS[version])


def _draw_kinds(panel: Axes, outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        crossover = outcome.setting.crossover
        _draw_curve(panel, outcome.fitness, _KIND_COLOURS[crossover], KINDS[crossover].capitalize())
    for outcome in outcomes:
        colour = _KIND_COLOURS[outcome.setting.crossover]
        _draw_theory(panel, outcome, {"paper": colour, "paper_mended": colour})


def _draw_blocks(panel: Axes, outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        block = outcome.setting.block
        _draw_curve(panel, outcome.fitness, _BLOCK_COLOURS[block], f"b = {block}")
    for outcome in outcomes:
        # Where every block size has a theory, only colour tells whose it is.
        colour = _BLOCK_COLOURS[outcome.setting.block]
        _draw_theory(
            panel, outcome, {"corrected": colour} if outcome.setting.crossover == "none" else {}
        )


def _setting(outcomes: list[Outcome]) -> Figure:
    figure, (panel,) = panels(1, 1)
    _draw_kinds(panel, outcomes)
    s = outcomes[0].setting
    title = f"b = {s.block}, G = {s.genome_length}, N = {s.population}, m = {s.mutation_rate:g}"
    panel.set(title=title, ylabel="Mean fitness")
    return figure


def _figure1(outcomes: list[Outcome]) -> Figure:
    figure, axes = panels(1, 2, share_y=True)
    for panel, letter, first in zip(axes, "ab", _having(outcomes, crossover="none"), strict=True):
        rate = first.setting.mutation_rate
        _draw_kinds(panel, _having(outcomes, mutation_rate=rate))
        panel.set_title(f"({letter}) mG = {rate * first.setting.genome_length:g}")
    axes[0].set_ylabel("Mean fitness")
    return figure


def _figure2(outcomes: list[Outcome]) -> Figure:
    figure, axes = panels(2, len(MUTATION_RATES), share_y=True)
    cells = product(("none", "uniform"), MUTATION_RATES)
    for panel, letter, (crossover, rate) in zip(axes, "abcdefgh", cells, strict=True):
        _draw_blocks(panel, _having(outcomes, crossover=crossover, mutation_rate=rate))
        kind, number = KINDS[crossover].capitalize(), np.format_float_positional(rate)
        panel.set_title(f"({letter}) {kind}, m = {number}")
    figure.supylabel("Mean fitness")
    return figure


def _remedy(outcomes: list[Outcome]) -> Figure:
    figure, axes = panels(2, 3, share_y=True)
    for panel, (rate, block) in zip(axes, product((0.0001, 0.006), (2, 10, 25)), strict=True):
        _draw_kinds(panel, _having(outcomes, block=block, mutation_rate=rate))
        panel.set_title(f"b = {block}, m = {rate:g}")
    figure.supylabel("Mean fitness")
    return figure


def _information(outcomes: list[Outcome]) -> Figure:
    figure, (panel,) = panels(1, 1)
    best = best_information(frame(outcomes))
    for crossover, rows in best.groupby("crossover"):
        colour, label = _KIND_COLOURS[str(crossover)], KINDS[str(crossover)].capitalize()
        panel.plot(rows.G, rows.bits_per_generation, "o-", color=colour, label=label)
    lengths = np.unique(best.G)
    panel.plot(lengths, np.sqrt(lengths), "k--", lw=1, label="√G")
    panel.plot(lengths, np.ones(len(lengths)), "k:", lw=1, label="1")
    panel.set(xscale="log", yscale="log", xlabel="Genome length G", ylabel="Bits a generation")
    return figure


def _plateau(outcomes: list[Outcome]) -> Figure:
    figure, (length, fitness, diversity) = panels(1, 3)
    table = frame(outcomes)
    for block, colour in _BLOCK_COLOURS.items():
        rows = table[table.b == block]
        length.plot(rows.N, rows.plateau_generations, "o-", color=colour)
        (outcome,) = _having(outcomes, block=block, population=500)
        _draw_curve(fitness, outcome.fitness, colour, f"b = {block}")
        _draw_curve(diversity, outcome.diversity, colour, f"b = {block}")
    sizes = np.unique(table.N)
    length.set(xlim=(0.8 * sizes[0], 1.25 * sizes[-1]), ylim=(5, max(table.generations.max(), 100)))
    length.set(xscale="log", yscale="log")
    length.set_xticks(sizes, map(str, sizes))
    length.set(xlabel="Population N", ylabel=f"Generations to a fitness of {PLATEAU_END}")
    fitness.set(title="N = 500", ylabel="Mean fitness")
    diversity.set(title="N = 500", ylabel="Diversity")
    return figure


def _mutation_rates(outcomes: list[Outcome]) -> Figure:
    landscapes = frame(outcomes).groupby(["b", "G"])
    figure, axes = panels(2, len(landscapes))
    for column, (_, table) in enumerate(landscapes):
        time, final = axes[column], axes[column + len(landscapes)]
        time.sharex(final)
        for crossover, rows in table.groupby("crossover"):
            colour, label = _KIND_COLOURS[str(crossover)], KINDS[str(crossover)].capitalize()
            time.plot(rows.mG, rows.generations_to_converge, "o-", color=colour, label=label)
            final.plot(rows.mG, rows.final_fitness, "o-", color=colour)
        first = table.iloc[0]
        time.set(
            title=f"b = {first.b}, G = {first.G}", ylim=(10, max(1.3 * first.generations, 100))
        )
        time.set_yscale("log")
        final.set(xscale="log", xlabel="Mutations a genome, mG", ylim=(0.48, 1.02))
    axes[0].set_ylabel("Generations to 99%")
    axes[len(landscapes)].set_ylabel("Final fitness")
    return figure


_FIGURES: dict[str, Callable[[list[Outcome]], Figure]] = {
    "setting": _setting,
    "figure1": _figure1,
    "figure2": _figure2,
    "information": _information,
    "plateau": _plateau,
    "mutation_rates": _mutation_rates,
    "remedy": _remedy,
}


def images(results: Results) -> dict[str, bytes]:
    return {
        f"{name}.png": to_png(draw(results[name]))
        for name, draw in _FIGURES.items()
        if name in results
    }
