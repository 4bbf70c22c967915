"""Chooses what a restarted island tries next: its link, its rows, and its first genes."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from dimorph.formula.tree import VARIABLE, Node, call, constant, size, variable, walk
from dimorph.kernels.workspace import MAX_ROWS
from dimorph.search.basis import draw_outputs, split
from dimorph.search.features import Groups
from dimorph.search.fitting import ALMOST_EXACT, Fit
from dimorph.search.front import Front
from dimorph.search.knobs import K
from dimorph.search.links import Link, fixed_links
from dimorph.search.peeling import Peeler
from dimorph.search.sampling import Recipe
from dimorph.search.screening import MANY, WIDE, Screen
from dimorph.search.settings import Settings
from dimorph.search.symmetry import Symmetries

Genes = list[tuple[int, Node]]  # each with its output

_SHARES = {"product": 3.0, "sum": 2.0, "inverse": 0.8, "root": 0.8, "outer": 0.6, "peeled": 3.0}
_FEW_ROWS = 64
_ROOM = 46  # nodes, until the best formula is nearly that large


class Cook:
    def __init__(self, settings: Settings, front: Front) -> None:
        self.settings, self.front, self.table = settings, front, front.fitter.table
        self.operators, self._first_fitter = front.fitter.operators, front.fitter
        y = self.table.y[: min(self.table.seen, MAX_ROWS)]
        kinds = () if self.table.basis else settings.links
        links = {kind: fixed_links(kind, y, self.operators) for kind in kinds}
        self.links = {kind: found for kind, found in links.items() if found} or {"sum": [Link()]}
        self.kinds = [*self.links, *(["peeled"] if "peeled" in kinds else [])]
        self.peeler, self.groups = Peeler(self.table, self.operators), Groups(front.fitter)
        self.screen = Screen(self.table) if len(self.table.varying) > MANY else None
        self._of_best: tuple[Fit, Symmetries] | None = None
        self.tunes = settings.tuning and settings.constants is None

    @cached_property
    def symmetries(self) -> Symmetries:
        return Symmetries(self._first_fitter)

    def plain(self, seed: int) -> Recipe:
        rows = MAX_ROWS - 16 * (self.settings.sections - 1)  # each section is padded
        return Recipe("plain", Link(), seed, rows, 0.0, 0, 0.0, 0.0, False, self.front.max_size)

    def recipe(
        self, number: int, merits: dict[str, float], rng: np.random.Generator
    ) -> tuple[Recipe, Genes]:
        """The recipe of a search's nth island, and the genes of an immigrant, if it gets one."""
        if not self.settings.links:
            return self.plain(int(rng.integers(2**62))), []
        if number < self.settings.islands:
            return self._first(number, rng), []
        return self._later(self._kind(merits, rng), rng)

    def _basic(
        self, kind: str, link: Link, rows: int, room: int, rng: np.random.Generator
    ) -> Recipe:
        table, rows = self.table, min(rows, self.plain(0).rows, self.table.seen)
        # With room to spare, genes grow into an approximation before they meet the law.
        most = min(self.front.max_size + 10, room)
        least = min(most, K.get("least", 20))
        return Recipe(
            kind=kind,
            link=link,
            seed=int(rng.integers(2**62)),
            rows=rows,
            relative=0.0 if table.loss.scale_free or table.basis else 1.0,
            powers=min(int(rng.integers(7)) if len(table.varying) > WIDE else WIDE, rows // 4),
            parsimony=K.get("pars", 1.5) * math.exp(rng.uniform(0, K.get("parsw", 1.3))) / rows,
            tuning=K.get("tuning", 0.5) if self.tunes else 0.0,
            bounded=False,
            max_size=round(least * (most / least) ** rng.random() ** K.get("sizepow", 1.2)),
            trimmed=float(rng.choice(K.get("trim", [0.0, 0.08, 0.15, 0.25]))) * table.loss.robust,
        )

    def _first(self, number: int, rng: np.random.Generator) -> Recipe:
        """The first round takes nothing from the front, so it does not depend on timing."""
        kinds = [kind for kind in self.links if kind != "outer"] or list(self.links)
        kind, centre = kinds[number % len(kinds)], constant(self.table.loss.centre)
        recipe = self._basic(kind, self._link(kind, rng), _FEW_ROWS, _ROOM, rng)
        return recipe._replace(
            tuning=recipe.tuning * (number >= len(kinds)),
            terminals=tuple(map(variable, self._columns(centre, rng))),
            reference=None if self.table.loss.squared else centre,
            outputs=draw_outputs(self.table.basis, None, rng),
        )

    def _later(self, kind: str, rng: np.random.Generator) -> tuple[Recipe, Genes]:
        table, best, parent = self.table, self.front.best, self._parent(rng)
        outputs, rough = draw_outputs(table.basis, parent, rng), best.error > ALMOST_EXACT
        # Several coefficients need more rows and more room, and are seldom all found in one go.
        several = bool(outputs) and rough
        reduction = self._reduction(rng) if rng.random() < K.get("sym", 0.5) else None
        genes: Genes = []
        if reduction and (kind == "product" or kind == "outer"):
            link = self._link(kind, rng)
        elif reduction:
            link = self.peeler.around(reduction[1], rng)
        elif kind == "peeled":
            link, branch = self.peeler.peel(parent, rng)
            if rng.random() < K.get("pseed", 0.5):
                genes = self.peeler.genes(branch, link, outputs)
        else:
            link = self._link(kind, rng)
            if rng.random() < (0.6 if several else K.get("seed", 0.4)):
                exponent = {"inverse": -1.0, "root": 2.0}.get(kind)
                inside = call("pow", parent, constant(exponent)) if exponent else parent
                genes = self.peeler.genes(inside, link, outputs)

        # The better the best formula, the fewer rows it takes to see an improvement.
        rows = _FEW_ROWS
        room = best.size + 6 if self.front.fitter.is_exact(best) else max(_ROOM, best.size + 14)
        smoothed = (
            rough
            and not outputs
            and best.error < K.get("sbelow", 0.02)
            and rng.random() < K.get("smooth", 0.25)
        )
        if rough and not smoothed:
            many = genes and rng.random() < K.get("more", 0.5)
            rows = 512 if many else int(rng.choice(K.get("rows", [64, 64, 128, 256])))
        recipe = self._basic(kind, link, rows * (4 if several else 1), room, rng)
        linearized = smoothed or (
            rough
            and best.error < K.get("lbelow", 0.02)
            and not table.loss.robust
            and rng.random() < K.get("lin", 0.4)
        )
        needed = max(
            recipe.max_size,
            1 + K.get("spare", 0) * bool(genes) + sum(size(gene) + 3 for _, gene in genes),
        )
        if not rough and rng.random() < K.get("strict", 0.0):
            recipe = recipe._replace(parsimony=recipe.parsimony * 8)
        if smoothed:
            recipe = recipe._replace(
                parsimony=recipe.parsimony
                * recipe.rows
                / self.front.fitter.count
                * K.get("spars", 2.0)
            )
        return recipe._replace(
            relative=recipe.relative
            * float(
                rng.choice(
                    K.get("lrel", [0.0, 0.0, 0.5]) if linearized else K.get("rel", [0.0, 0.5, 1.0])
                )
            ),
            powers=recipe.powers * (bool(reduction) or rng.random() >= K.get("nopow", 0.2)),
            tuning=recipe.tuning * (rng.random() < (0.9 if several else K.get("tunes", 0.45))),
            bounded=rng.random() < (0.9 if table.domain else K.get("bounded", 0.4)),
            max_size=min(self.front.max_size + 10, needed + 16 * several),
            terminals=reduction[0] if reduction else self._terminals(parent, bool(genes), rng),
            terms=16 if genes else int(rng.choice(K.get("terms", [1, 2, 3, 16, 16]))),
            reference=best.tree if linearized or not table.loss.squared else None,
            response="smoothed" if smoothed else "linearized" if linearized else "measured",
            hard=self._hard_rows(recipe.rows, rng),
            outputs=outputs,
        ), genes

    def _reduction(self, rng: np.random.Generator) -> tuple[tuple[Node, ...], Node] | None:
        best = self.front.best
        if best.error > 0.01 or rng.random() >= K.get("surr", 0.4):
            return self.symmetries.draw(rng)
        if self._of_best is None or self._of_best[0] is not best:
            self._of_best = best, Symmetries(self._first_fitter, best.tree)
        return self._of_best[1].draw(rng)

    def _link(self, kind: str, rng: np.random.Generator) -> Link:
        return self.links[kind][rng.integers(len(self.links[kind]))]

    def _hard_rows(self, rows: int, rng: np.random.Generator) -> tuple[int, ...]:
        """The very worst are the likeliest."""
        hard = self.front.fitter.hard.rows
        if not hard or rng.random() < 0.5:
            return ()
        return tuple(sorted({hard[int(len(hard) * u**2)] for u in rng.random(rows // 3)}))

    def _columns(self, parent: Node, rng: np.random.Generator) -> list[int]:
        if not self.screen:
            return self.table.varying.tolist()
        many = rng.random() < 0.5  # a column may matter only beside another
        return self.screen.draw(parent, MANY if many else int(rng.integers(4, 9)), rng)

    def _terminals(
        self, parent: Node, keep_all: bool, rng: np.random.Generator
    ) -> tuple[Node, ...]:
        """A few groups beside the variables, or in place of those that they hold, or of all."""
        columns, groups = self._columns(parent, rng), []
        if rng.random() < K.get("groups", 0.5):
            fits = sorted(self.front.fits.values(), key=lambda fit: fit.length)[: K.get("gtop", 6)]
            trees = [fit.tree for fit in fits]
            if self.table.basis:
                trees = [part for tree in trees for part in split(tree, self.table.basis) or ()]
            groups = self.groups.draw(trees, int(rng.choice(K.get("gcount", [1, 1, 2, 3]))), rng)
        if groups and not keep_all and (draw := rng.random()) < K.get("gdrop", 0.8):
            held = {node.column for group in groups for node in walk(group) if node.op == VARIABLE}
            columns = [] if draw < K.get("gonly", 0.2) else [c for c in columns if c not in held]
        return (*groups, *map(variable, columns))

    def _kind(self, merits: dict[str, float], rng: np.random.Generator) -> str:
        """The link that has found the best formula gets a larger share."""
        leading = min(self.links, key=lambda kind: merits.get(kind, -math.inf))
        shares = np.array(
            [
                K.get("sh_" + kind, _SHARES[kind]) + K.get("bonus", 2.0) * (kind == leading)
                for kind in self.kinds
            ]
        )
        return self.kinds[rng.choice(len(shares), p=shares / shares.sum())]

    def _parent(self, rng: np.random.Generator) -> Node:
        """The best formula, or a smaller one where the front bends."""
        price = math.exp(rng.uniform(math.log(0.01), math.log(K.get("price", 0.5))))
        if rng.random() < K.get("pbest", 0.3):
            return self.front.best.tree
        fits = sorted(self.front.fits.values(), key=lambda fit: fit.size)
        return min(
            fits[1:] or fits, key=lambda f: 2 * f.length / self.front.fitter.count + price * f.size
        ).tree
