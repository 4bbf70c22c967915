"""Draws what a restarted island tries next: its link, its rows and its first genes.

No one configuration suits all tables, so each is drawn at random, with the odds in `TUNED`.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dimorph.evolution.minibatch import FEW_ROWS, Configuration, most_rows
from dimorph.evolution.screening import MANY, WIDE, Screen
from dimorph.evolution.symmetry import Symmetries
from dimorph.formula.algebra.regimes import has_switch
from dimorph.formula.tree import ZERO, Node, call, constant, size
from dimorph.hyperparameters import TUNED
from dimorph.inference.archive import Archive
from dimorph.inference.likelihood.normal import ALMOST_EXACT, Emphasis
from dimorph.inference.links import Link, fixed_links, genes_of, power_link
from dimorph.kernels.workspace import MAX_ROWS
from dimorph.structure.part import Context
from dimorph.structure.scalar import Structure

Genes = list[tuple[int, Node]]  # each with its output

ROW_FACTORS = (1, 1, 2, 4)  # on the fewest rows, while the best formula is rough
IMMIGRANT_FACTOR = 8  # for half of the islands with an immigrant, whose gains are slight
OUTPUTS_FACTOR = 4  # more again, for several outputs

# Sizes, in nodes.
SLACK = 10  # beyond the limit: an island counts weights and exponents that rounding will take away
ROOM_TO_GROW, ROOM_TO_SHRINK = 14, 6  # beyond the best formula, if it is rough and if it is exact
ROOM_FOR_OUTPUTS = 16
GENE_OVERHEAD = 3  # its weight and two operators
NODES_PER_ROW = 3  # more would interpolate
FEW_POWERS = 6  # the most variables of a wide table that get a free exponent
ROWS_PER_POWER = 4
WORST_SHARE = 3  # one row in so many is among the worst
LIKELY = 0.9
RELATIVE_POWERS = (0.0, 0.5, 1.0)  # an error is divided by the target to one of these powers


class Start(NamedTuple):
    """What an island begins with: the variables of its genes, its link and any immigrant."""

    terminals: tuple[Node, ...]
    link: Link
    genes: Genes


class Choices:
    """What the islands that evolve one part of a model can choose from."""

    def __init__(self, structure: Structure, context: Context | None) -> None:
        self.structure, self.context = structure, context
        self.part = part = structure.part_in(context)
        operators, y = structure.gene_operators, part.rows(slice(MAX_ROWS))[1]
        kinds = structure.settings.links if part.is_function else ()
        links: dict[str, list[Link]] = {kind: fixed_links(kind, y, operators) for kind in kinds}
        self.links = {kind: found for kind, found in links.items() if found} or {"sum": [Link()]}
        self.sign = math.copysign(1.0, y.mean())  # of the target
        self.takes_compounds = (
            structure.has_default_operators and not structure.constraints.structural
        )
        self.screen = Screen(part) if len(part.varying) > MANY else None

    @cached_property
    def symmetries(self) -> Symmetries:
        return Symmetries(self.part, self.structure.gene_operators)


class RestartDraw:
    """One draw from the choices."""

    def __init__(self, choices: Choices, archive: Archive, rng: np.random.Generator) -> None:
        self.choices, self.archive, self.rng = choices, archive, rng
        self.structure, self.part, self.links = choices.structure, choices.part, choices.links
        self.settings, self.operators = self.structure.settings, self.structure.gene_operators
        self.loss = archive.fitter.likelihood

    def draw(self, number: int) -> tuple[Configuration, Genes]:
        """Draws the island of a search's nth job, and the genes of an immigrant if it gets one."""
        if not self.settings.links:
            seed, rows = int(self.rng.integers(2**62)), most_rows(self.settings.sections)
            plain = Configuration("plain", Link(), seed, rows, max_size=self.structure.max_size)
            return plain._replace(context=self.choices.context), []
        if number < self.settings.islands:
            return self._first(number), []
        kinds = list(self.links)
        odds = np.array([getattr(TUNED, f"{kind}_link") for kind in kinds])
        return self._later(kinds[self.rng.choice(len(kinds), p=odds / odds.sum())])

    def _first(self, number: int) -> Configuration:
        """Configures one of the first islands, which take the links in turn and no immigrant."""
        # Only from their second turn through the links may they tune constants.
        kinds = [kind for kind in self.links if kind != "outer"] or list(self.links)
        kind = kinds[number % len(kinds)]
        start = Start(self._variables(ZERO), self._link(kind), [])
        basic = self._basic(kind, start, FEW_ROWS, TUNED.most_room)
        weighted = self._weighted(basic, self.loss.emphasis(None, self.rng), 1.0)
        return weighted._replace(
            tuning=basic.tuning and number >= len(kinds),
            outputs=self.part.draw_outputs(None, self.rng),
        )

    def _later(self, kind: str) -> tuple[Configuration, Genes]:
        """Configures a later island, which builds on a parent and on the best formula's noise."""
        best = self.archive.best
        parent = self.part.within(self.archive.draw(self.rng).tree)
        outputs = self.part.draw_outputs(parent, self.rng)
        kink_odds = TUNED.with_more_kinks if has_switch(best.tree) else TUNED.with_kinks
        kinks = self.structure.takes_kinks and self.rng.random() < kink_odds
        start = self._over_groups(kind) or self._over_variables(kind, parent, outputs, kinks)

        emphasis = self.loss.emphasis(best.residuals, self.rng)
        rows = self._rows(start)
        room = max(TUNED.most_room, best.size + ROOM_TO_GROW)
        if emphasis.shrinks or self.archive.fitter.is_exact(best):
            room = best.size + ROOM_TO_SHRINK
        # The coefficients of several outputs are seldom all found in one go, so these get more.
        is_hard = len(outputs) > 1 and best.error > ALMOST_EXACT
        tuning_odds = LIKELY if is_hard or len(self.part.varying) < 2 else TUNED.with_tuning
        if is_hard:
            rows *= OUTPUTS_FACTOR

        basic = self._basic(kind, start, rows, room)
        immigrant_size = 1 + sum(size(gene) + GENE_OVERHEAD for _, gene in start.genes)
        max_size = max(basic.max_size, immigrant_size) + (ROOM_FOR_OUTPUTS if is_hard else 0)
        configuration = basic._replace(
            outputs=outputs,
            kinks=kinks,
            compounds=self.choices.takes_compounds and self.rng.random() < TUNED.with_compounds,
            tuning=basic.tuning and self.rng.random() < tuning_odds,
            bounded=self.rng.random() < (LIKELY if self.structure.forbids_poles else TUNED.bounded),
            max_size=min(max_size, self.structure.max_size + SLACK),
            worst=self._worst_rows(basic.rows),
        )
        power = float(self.rng.choice(RELATIVE_POWERS))
        weighted = self._weighted(configuration, emphasis, power)
        return weighted._replace(weighting=best.residuals.weighting), start.genes

    def _basic(self, kind: str, start: Start, rows: int, room: float) -> Configuration:
        """Draws what every island has: a seed, a price for a node and a limit on size."""
        rows = min(rows, most_rows(self.settings.sections), self.part.data.seen)
        # With room to spare, genes grow into an approximation before they meet the law.
        most = min(self.structure.max_size + SLACK, room, NODES_PER_ROW * rows + 1)
        least = min(most, TUNED.least_room)
        # On a narrow table WIDE is no limit, so every variable may get a free exponent.
        powers = int(self.rng.integers(FEW_POWERS + 1)) if len(self.part.varying) > WIDE else WIDE
        fitter = self.archive.fitter  # one of whose rows may stand for many readings
        price = TUNED.least_parsimony / rows * min(1, fitter.count / fitter.likelihood.readings)
        return Configuration(
            kind=kind,
            context=self.choices.context,
            link=start.link,
            terminals=start.terminals,
            seed=int(self.rng.integers(2**62)),
            rows=rows,
            powers=min(powers, rows // ROWS_PER_POWER),
            parsimony=price * math.exp(self.rng.uniform(0, TUNED.parsimony_span)),
            tuning=self.settings.tuning and self.settings.constants is None,
            # This is uniform in its logarithm, as the price is.
            max_size=round(least * (most / least) ** self.rng.random()),
        )

    def _over_groups(self, kind: str) -> Start | None:
        """At times, starts with a symmetry's groups as the variables. Else it returns None.

        Such a group is a Reynolds number, for instance.
        """
        wanted = self.settings.symmetries and self.part.is_function
        if not wanted or self.rng.random() >= TUNED.over_symmetry:
            return None
        if not (reduction := self.choices.symmetries.draw(self.rng)):
            return None
        groups, monomial = reduction
        if kind in ("product", "outer"):  # these fit a monomial themselves
            return Start(groups, self._link(kind), [])
        return Start(groups, power_link(monomial, self.choices.sign, self.operators, self.rng), [])

    def _over_variables(
        self, kind: str, parent: Node, outputs: tuple[Node, ...], kinks: bool
    ) -> Start:
        """Starts with the plain variables, and at times with the parent as an immigrant.

        That is taken apart into the genes that this link would join.
        """
        start = Start(self._variables(parent), self._link(kind), [])
        if self.rng.random() < (TUNED.immigrant if len(outputs) == 1 else TUNED.immigrant_outputs):
            # These links undo a power, so their genes add up to that power of the parent.
            if exponent := {"inverse": -1, "root": 2}.get(kind):
                parent = call("pow", parent, constant(exponent))
            operators = self.structure.operators if kinks else self.operators
            for output, coefficient in enumerate(self.part.coefficients(parent, outputs)):
                genes = genes_of(coefficient, start.link, self.part.positive, operators)
                start.genes.extend((output, gene) for gene in genes)
        return start

    def _link(self, kind: str) -> Link:
        return self.links[kind][self.rng.integers(len(self.links[kind]))]

    def _variables(self, parent: Node) -> tuple[Node, ...]:
        """Draws the island's variables from a wide table. An empty tuple stands for all."""
        screen = self.choices.screen
        return screen.terminals(parent, self.rng) if screen else ()

    def _rows(self, start: Start) -> int:
        """Draws the count of rows. The better the best formula, the fewer show an improvement."""
        if self.archive.best.error <= ALMOST_EXACT:
            return FEW_ROWS
        if (count := self.archive.fitter.count) <= 2 * FEW_ROWS:
            return count
        if start.genes and self.rng.random() < 0.5:
            return FEW_ROWS * IMMIGRANT_FACTOR
        return FEW_ROWS * int(self.rng.choice(ROW_FACTORS))

    def _weighted(self, basic: Configuration, emphasis: Emphasis, power: float) -> Configuration:
        """Weights the rows as the likelihood asks, or else by this power of the target."""
        relative = emphasis.relative  # None stands for the best formula's noise
        if relative:
            relative = relative * power if self.part.is_function else 0.0
        reference = self.archive.best.tree if emphasis.needs_reference else None
        return basic._replace(relative=relative, trimmed=emphasis.trimmed, reference=reference)

    def _worst_rows(self, rows: int) -> tuple[int, ...]:
        """Draws some of the rows that the best formula fits worst, for half of the islands."""
        worst = self.archive.fitter.worst.rows
        has_own_rows = self.choices.context and self.choices.context.view
        if not worst or has_own_rows or self.rng.random() < 0.5:
            return ()
        places = len(worst) * self.rng.random(rows // WORST_SHARE) ** 2  # the worst come first
        return tuple(sorted({worst[int(place)] for place in places}))
