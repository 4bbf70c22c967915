"""Waves of many periods, found by periodograms of the residuals."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dimorph.formula.algebra.simplify import multiplied_out
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import ONE, Node, call, chained, columns_in, constant, variable, walk
from dimorph.inference.linear_algebra import regress
from dimorph.inference.proposals.periodogram import Axis, axis, strongest
from dimorph.inference.proposals.table import WeightedTable
from dimorph.inference.proposals.tangent import GLANCE, Site, Tangent, climb, replaced_at, times

MAX_VARIABLES = 12
MAX_DERIVED = 24  # features other than variables
MAX_PAIRS, MAX_CHIRPS = 3, 2  # of variables for a plane wave, and variables for a chirp
PADDINGS = {1: 4, 2: 2}  # of a periodogram, by its count of axes
ROWS_PER_NAT = 4  # on few rows, so many nats are significant too
LONGEST, BINS_PER_ROW = 2**20, 32  # the first is for about 100,000 periods
SIGNIFICANT = 9.0  # nats beyond the best that noise would give
STRONG = 0.8  # of the error, which a line must not leave if more are to be looked for
FITTED = 3
DERIVED_BINS, PLANE_BINS, CHIRP_BINS = [4096], [256, 256], [1024, 128]
MAX_SITES = 5  # for a modulation; also the most envelopes and branches that are tried
STEPS, WAVE_SIZE = 6, 9  # of a climb, and the nodes that one more wave takes
# Shares of the error: a first wave must explain more than FAINT. One that explains DOMINANT ends
# the search among features, and one that explains CLEAR the search among envelopes.
FAINT, CLEAR, DOMINANT = 0.05, 0.3, 0.5
SECOND_FREQUENCY = 0.9  # the discount on a peak's power for each frequency


class Phase(NamedTuple):
    """A sum of features with unknown frequencies."""

    features: tuple[Node, ...]
    axes: list[Axis]


class Wave(NamedTuple):
    nats: float
    power: float  # the fall in the squared error
    angle: Node
    frequencies: int  # how many it has
    carrier: np.ndarray  # on the weighted values, the effect of its term
    site: Site
    factor: Node  # of the wave


def waves(table: WeightedTable, parent: Node) -> Iterator[Node]:
    """Proposes the parent plus waves.

    The first turn also starts from a constant, since a parent may imitate a few periods.
    """
    if not {"sin", "cos"} & {*table.operators} or "*" not in table.operators:
        return
    finder = _WaveFinder(table)
    for start in dict.fromkeys([constant(table.mean), parent] if table.turn == 1 else [parent]):
        if not (first := climb(table, start, [finder.first], 1)):
            continue
        yield first.tree
        # The share of the error that the first wave leaves.
        left = first.error / table.fit(start, 0).error
        if left > STRONG or first.size > table.max_size - WAVE_SIZE:
            continue
        # A second wave can pass for a modulation of the first, so plain sums go first.
        for move in [finder.added, finder.modulating] if left < DOMINANT else [finder.added]:
            if last := climb(table, first.tree, [move, _trends], STEPS):
                yield last.tree


def _trends(tangent: Tangent) -> Iterator[Node]:
    """Yields the formula with a variable as a term, or in a damping factor, where it gains most."""
    table, sites = tangent.table, [*tangent.effects]
    columns = table.varying[:MAX_VARIABLES]
    gains, weights = tangent.scores(np.array([*tangent.effects.values()]), table.x[columns])
    for best in np.argsort(-gains, axis=None, kind="stable")[:FITTED]:
        # `best` is a flat index into the gains, which have a row for each site.
        site, column = sites[best // len(columns)], columns[best % len(columns)]
        term = times(weights.flat[best], variable(column))
        if site.scales and "exp" in table.operators:
            yield replaced_at(tangent.tree, site.path, call("*", site.node, call("exp", term)))
        yield tangent.changed(site, term)


class _WaveFinder:
    """The moves that add a wave to a formula.

    A `plain` phase is one variable. The `others` are derived features, plane waves and chirps.
    """

    def __init__(self, table: WeightedTable) -> None:
        self.table = table
        columns = table.rng.permutation(table.varying)[:MAX_VARIABLES]
        self.variables = [*map(variable, columns.tolist())]
        longest = min(LONGEST // len(columns), BINS_PER_ROW * max(table.whole, table.count))
        power_of_two = 2 ** (longest.bit_length() - 1)  # the greatest that is not above it
        self.plain = self._phases([(x,) for x in self.variables], [power_of_two])

        derived = list(self._derived())
        chosen = sorted(table.rng.permutation(len(derived))[:MAX_DERIVED])
        self.others = self._phases([(derived[k],) for k in chosen], DERIVED_BINS)
        self.others += self._phases([*combinations(self.variables, 2)][:MAX_PAIRS], PLANE_BINS)
        for x in self.variables[:MAX_CHIRPS]:
            centred = call("-", x, constant(table.box[x.column].mean()))
            self.others += self._phases([(x, call("*", centred, centred))], CHIRP_BINS)

    def _derived(self) -> Iterator[Node]:
        """Yields the simple functions, products and ratios of the variables."""
        table = self.table
        # A variable may divide if both ends of its range have one sign.
        divisors = [x for x in self.variables if table.box[x.column].prod() > 0]
        divisors = divisors if "/" in table.operators else []
        for x in self.variables:
            yield from (call(op, x) for op in ("square", "sqrt", "log") if op in table.operators)
        products = [call("*", *pair) for pair in combinations(self.variables, 2)]
        yield from products
        for top in (ONE, *self.variables, *products):
            yield from (call("/", top, x) for x in divisors if x not in (top, *top.args))

    def _phases(self, sums: Sequence[tuple[Node, ...]], lengths: list[int]) -> list[Phase]:
        """Bins each sum of features for a periodogram, unless it can show no wave."""
        phases = []
        for features in sums:
            values = (evaluate(feature, self.table.x) for feature in features)
            axes = [
                axis(u, n, PADDINGS[len(lengths)]) for u, n in zip(values, lengths, strict=True)
            ]
            if all(axes):
                phases.append(Phase(features, [*filter(None, axes)]))
        return phases

    def _scan(
        self,
        left: np.ndarray,
        phases: list[Phase],
        carrier: np.ndarray,
        site: Site,
        factor: Node = ONE,
        slow: bool = False,
    ) -> list[Wave]:
        """Returns the significant waves in the errors `left`, with one at most for each phase."""
        carrier = carrier * evaluate(factor, self.table.x)
        squares = (left * carrier) ** 2
        noise = squares.sum() / (carrier @ carrier)
        rows = squares.sum() ** 2 / (squares @ squares)  # Kish's effective count
        if not noise > 0 or self.table.late:
            return []
        found = []
        for phase in phases:
            peak = strongest(phase.axes, left, carrier, slow)
            # Of n independent frequencies in noise, the best gains about log n nats by chance.
            chance = sum(math.log(along.length / PADDINGS[1]) for along in phase.axes)
            nats = peak.power / noise / 2 - chance
            if nats > min(SIGNIFICANT, rows / ROWS_PER_NAT):
                angle = chained("+", map(times, peak.frequencies, phase.features))
                found.append(Wave(nats, peak.power, angle, len(phase.axes), carrier, site, factor))
        return found

    def first(self, tangent: Tangent) -> Iterator[Node]:
        """Yields the formula with a first wave, if that is clear and has many periods."""
        for tree in self.added(tangent, slow=False):
            if self.table.fit(tree, GLANCE).error < (1 - FAINT) * tangent.error:
                yield tree

    def modulating(self, tangent: Tangent) -> Iterator[Node]:
        """Yields the formula with a wave as a term, as a factor, or in another wave's phase."""
        sites = [site for site in tangent.effects if site.scales or site.above in ("sin", "cos")]
        return self.added(tangent, sites[:MAX_SITES])

    def added(
        self, tangent: Tangent, sites: Sequence[Site] = (), slow: bool = True
    ) -> Iterator[Node]:
        """Yields the formula with each of the strongest waves, and with the strongest plain one."""
        left, table = tangent.left, self.table
        root = Site((), tangent.tree)
        plain = self._scan(left, self.plain, table.weights, root, slow=slow)
        found = [*plain]
        if not any(wave.power > DOMINANT * tangent.error for wave in found):
            branches = [node for node in walk(tangent.tree) if len(columns_in(node)) > 1][::-1]
            phases = self._phases([(node,) for node in branches[:MAX_SITES]], DERIVED_BINS)
            found += self._scan(left, self.others + phases, table.weights, root)
        for site in sites:
            found += self._scan(left, self.plain, tangent.effects[site], site)
        if not any(wave.power > CLEAR * tangent.error for wave in found):
            for factor in self._envelopes(left, root):
                found += self._scan(left, self.plain, table.weights, root, factor)
        found.sort(key=lambda wave: -wave.power * SECOND_FREQUENCY**wave.frequencies)
        plain.sort(key=lambda wave: -wave.power)
        # Each is taken once, by its identity, since a wave holds an array and has no hash.
        for wave in {id(wave): wave for wave in found[:FITTED] + plain[:1]}.values():
            yield tangent.changed(wave.site, self._term(wave, left))

    def _envelopes(self, left: np.ndarray, root: Site) -> Iterator[Node]:
        """Yields factors that change sign, and so may hide a wave.

        If such a factor is a wave too, the errors' sizes show it, at twice its frequency.
        """
        yield from [x for x in self.variables if self.table.box[x.column].prod() < 0][:MAX_SITES]
        sizes = np.abs(left) - np.abs(left).mean()
        level = np.ones(len(left))
        beats = self._scan(sizes, self.plain, level, root)
        for beat in sorted(beats, key=lambda wave: -wave.nats)[:2]:
            _, shift = self._fitted(beat.angle, sizes, level)
            yield self._cosine(times(0.5, beat.angle), shift / 2)

    def _fitted(self, angle: Node, left: np.ndarray, carrier: np.ndarray) -> tuple[float, float]:
        """Fits the amplitude and the shift of a cosine of this angle."""
        angles = evaluate(angle, self.table.x)
        # a·cos(t) + b·sin(t) is hypot(a, b)·cos(t - atan2(b, a)).
        a, b = regress(np.array([np.cos(angles), np.sin(angles)]) * carrier, left)
        return math.hypot(a, b), -math.atan2(b, a)

    def _cosine(self, angle: Node, shift: float) -> Node:
        """Writes cos(angle + shift), as a sine if that is allowed."""
        if "sin" in self.table.operators:
            return call("sin", call("+", angle, constant(shift + math.pi / 2)))
        return call("cos", call("+", angle, constant(shift)))

    def _term(self, wave: Wave, left: np.ndarray) -> Node:
        """Writes a wave as a term, with its amplitude and shift fitted."""
        table, angle = self.table, wave.angle
        if wave.frequencies > 1:
            angle = multiplied_out(angle, table.operators, ()) or angle
        amplitude, shift = self._fitted(angle, left, wave.carrier)
        return call("*", times(amplitude, self._cosine(angle, shift)), wave.factor)
