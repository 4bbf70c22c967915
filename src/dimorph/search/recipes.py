"""Chooses what a restarted island tries next: its link, its rows, and its first genes."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from dimorph.formula.normal import GROUP, Algebra
from dimorph.formula.simplify import Inexpressible, Writer
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, call, constant, size, variable, walk
from dimorph.kernels.workspace import MAX_ROWS
from dimorph.search.basis import draw_outputs, split
from dimorph.search.features import Groups
from dimorph.search.fitting import ALMOST_EXACT
from dimorph.search.front import Front
from dimorph.search.knobs import K
from dimorph.search.links import HOLE, Link, fixed_links, holes
from dimorph.search.sampling import Recipe
from dimorph.search.settings import Settings

_SHARES = {"product": 3.0, "sum": 2.0, "inverse": 0.8, "root": 0.8, "outer": 0.6, "peeled": 3.0}


class Cook:
    def __init__(self, settings: Settings, front: Front) -> None:
        self.settings, self.front, self.table = settings, front, front.fitter.table
        self.operators = front.fitter.operators
        y = self.table.y[: min(self.table.seen, MAX_ROWS)]
        links = {kind: fixed_links(kind, y, self.operators) for kind in settings.links}
        self.links = {kind: found for kind, found in links.items() if found} or {"sum": [Link()]}
        if self.table.basis:
            self.links = {"sum": [Link()]}
        self.peels = "peeled" in settings.links and not self.table.basis
        self.algebra = Algebra(self.table.positive)
        self.writer = Writer(self.operators)
        self.groups = Groups(front.fitter)

    def plain(self, seed: int) -> Recipe:
        rows = MAX_ROWS - 16 * (self.settings.sections - 1)  # each section is padded
        return Recipe("plain", Link(), seed, rows, 0.0, 0, 0.0, 0.0, False, self.front.max_size)

    def recipe(
        self, number: int, merits: dict[str, float], rng: np.random.Generator
    ) -> tuple[Recipe, list[tuple[int, Node]]]:
        """The recipe of a search's nth island, and the genes of an immigrant, if it gets one."""
        seed = int(rng.integers(2**62))
        if not self.settings.links:
            return self.plain(seed), []
        first = [kind for kind in self.links if kind != "outer"] or list(self.links)
        early = number < self.settings.islands
        kind = first[number % len(first)] if early else self._kind(merits, rng)
        parent = HOLE if early else self._parent(rng)  # the first round must not depend on timing
        outputs = draw_outputs(self.table.basis, None if early else parent, rng)
        # Several coefficients need more rows and more room, and are seldom all found in one go.
        several = bool(outputs) and not early and self.front.best.error > ALMOST_EXACT
        if kind == "peeled":
            link, branch = self._peel(parent, rng)
            genes = self._genes(branch, link) if rng.random() < K.get("pseed", 0.5) else []
        else:
            link = self.links[kind][rng.integers(len(self.links[kind]))]
            genes = []
            if not early and rng.random() < (0.6 if several else K.get("seed", 0.3)):
                genes = self._genes(self._inside(parent, kind), link, outputs)

        # The better the best formula, the fewer rows it takes to see an improvement.
        error = self.front.best.error
        rows = 64
        if not early and error > K.get("noisy", 1e-6):
            rows = int(rng.choice(K.get("rows", [64, 64, 128, 256])))
            if genes and rng.random() < K.get("more", 0.5):
                rows = 512
        rows = min(rows * (4 if several else 1), self.plain(0).rows, self.table.seen)
        variables = len(self.table.varying)
        powers = min(variables if variables <= 10 else int(rng.integers(7)), rows // 4)
        if not early and rng.random() < K.get("nopow", 0.2):
            powers = 0
        tunes = self.settings.tuning and self.settings.constants is None
        tuned_share = 0.9 if several else K.get("tunes", 0.45)
        tunes = tunes and (number >= len(first) if early else rng.random() < tuned_share)
        # With room to spare, genes grow into an approximation before they meet the law.
        most = self.front.max_size + 4
        least = min(most, K.get("least", 20))
        max_size = round(least * (most / least) ** rng.random() ** K.get("sizepow", 1.0))
        max_size = max(max_size, min(most, 1 + sum(size(gene) + 3 for _, gene in genes)))
        max_size = min(most, max_size + 16 * several)
        loss, hard = self.table.loss, self.front.fitter.hard.rows
        if early or not hard or rng.random() < 0.5:
            hard = ()
        else:  # the very worst are the likeliest
            hard = tuple({hard[int(len(hard) * u**2)] for u in rng.random(rows // 3)})
        centre = constant(loss.centre)  # the first round must not depend on timing
        return Recipe(
            reference=None if loss.squared else centre if early else self.front.best.tree,
            trimmed=float(rng.choice(K.get("trim", [0.0, 0.08, 0.15, 0.25])))
            if loss.robust
            else 0.0,
            hard=tuple(sorted(hard)),
            kind=kind,
            link=link,
            seed=seed,
            rows=rows,
            relative=0.0
            if loss.scale_free or self.table.basis
            else 1.0
            if early
            else float(rng.choice(K.get("rel", [0.0, 0.5, 1.0]))),
            powers=powers,
            parsimony=K.get("pars", 1.5) * math.exp(rng.uniform(0, K.get("parsw", 1.3))) / rows,
            tuning=K.get("tuning", 0.5) if tunes else 0.0,
            bounded=not early
            and rng.random() < (0.9 if self.table.domain else K.get("bounded", 0.4)),
            outputs=outputs,
            max_size=max_size,
            terminals=() if early else self._terminals(bool(genes), rng),
            terms=16 if early or genes else int(rng.choice(K.get("terms", [1, 2, 3, 16, 16]))),
        ), genes

    def _terminals(self, keep_all: bool, rng: np.random.Generator) -> tuple[Node, ...]:
        """A few groups beside the variables, or in place of those that they hold, or of all."""
        if rng.random() >= K.get("groups", 0.5):
            return ()
        fits = sorted(self.front.fits.values(), key=lambda fit: fit.length)[: K.get("gtop", 6)]
        count = int(rng.choice(K.get("gcount", [1, 1, 2, 3])))
        trees = [fit.tree for fit in fits]
        if self.table.basis:
            trees = [part for tree in trees for part in split(tree, self.table.basis) or ()]
        groups = self.groups.draw(trees, count, K.get("curved", 0.5), rng)
        columns, draw = self.table.varying.tolist(), rng.random()
        if not keep_all and draw < K.get("gdrop", 0.8):
            held = {node.column for group in groups for node in walk(group) if node.op == VARIABLE}
            columns = (
                []
                if draw < K.get("gdrop", 0.8) * K.get("gonly", 0.25)
                else [c for c in columns if c not in held]
            )
        return (*groups, *map(variable, columns))

    def _kind(self, merits: dict[str, float], rng: np.random.Generator) -> str:
        """A link's share grows with the rank of the best formula that it has found."""
        kinds = [*self.links, *(["peeled"] if self.peels else [])]
        ranked = sorted(self.links, key=lambda kind: merits.get(kind, -math.inf))
        shares = np.array([(_SHARES | K.get("shares", {}))[kind] for kind in kinds])
        shares[kinds.index(ranked[0])] += K.get("bonus", 2.0)
        return kinds[rng.choice(len(kinds), p=shares / shares.sum())]

    def _parent(self, rng: np.random.Generator) -> Node:
        """The best formula, or a smaller one where the front bends."""
        price = math.exp(rng.uniform(math.log(0.01), math.log(K.get("price", 0.5))))
        if rng.random() < K.get("pbest", 0.3):
            return self.front.best.tree
        fits = sorted(self.front.fits.values(), key=lambda fit: fit.size)
        return min(
            fits[1:] or fits, key=lambda f: 2 * f.length / self.front.fitter.count + price * f.size
        ).tree

    def _peel(self, tree: Node, rng: np.random.Generator) -> tuple[Link, Node]:
        """A link that keeps part of a good formula, so that the genes need only find the rest."""
        draw = rng.random()
        normal = self.algebra.normal(tree)
        if draw < K.get("mono", 0.4) and len(normal) == 1:
            # Its whole powers of single variables, times a power of the rest.
            outer = reduce(
                lambda a, b: call("*", a, b),
                [
                    call("pow", variable(base.column), constant(round(2 * e) / 2))
                    for base, e in normal[0][0]
                    if base.op == "variable"
                    and abs(2 * e - round(2 * e)) < 0.2
                    and rng.random() < 0.9
                ],
                constant(math.copysign(1.0, normal[0][1])),
            )
            power = float(rng.choice([1.0, 1.0, -1.0, -1.0, 0.5, -0.5]))
            if power % 1 == 0 or "sqrt" in self.operators:
                return Link(call("*", outer, call("pow", HOLE, constant(power)))), constant(1)
        if draw > K.get("cut", 0.8):  # a new term or factor
            op = "+" if rng.random() < 0.5 else "*"
            return Link(call(op, tree, HOLE), op == "+"), constant(1)
        cuts = list(holes(tree))
        sizes = np.array([size(branch) for _, branch in cuts], float)
        sizes[0] = 1e-9
        outer, branch = cuts[rng.choice(len(cuts), p=sizes / sizes.sum())]
        return Link(outer, bool(rng.random() < 0.4)), branch

    def _inside(self, tree: Node, kind: str) -> Node:
        exponent = {"inverse": -1.0, "root": 2.0}.get(kind, 1.0)
        return tree if exponent == 1 else call("pow", tree, constant(exponent))

    def _genes(
        self, tree: Node, link: Link, outputs: tuple[int, ...] = ()
    ) -> list[tuple[int, Node]]:
        """Each with its output."""
        parts = [tree]
        if basis := self.table.basis:
            parts = [
                p for c, p in zip(basis, split(tree, basis) or (), strict=False) if c in outputs
            ]
        return [(k, gene) for k, part in enumerate(parts) for gene in self._terms(part, link)]

    def _terms(self, tree: Node, link: Link) -> list[Node]:
        """A formula's terms or, for a product link, its factors."""
        normal = self.algebra.normal(tree)
        try:
            if link.product and normal:
                factors, _ = self.algebra.as_term(normal)
                genes = [self.writer.tree(((((base, 1.0),), 1.0),)) for base, _ in factors]
            else:
                if len(normal) == 1 and any(b.op == GROUP and e == 1 for b, e in normal[0][0]):
                    normal = Algebra(self.table.positive, expand=True).normal(tree)
                genes = [self.writer.tree(((factors, 1.0),)) for factors, _ in normal]
        except Inexpressible:
            return []
        return [gene for gene in genes if gene.op != CONSTANT]
