"""An island's few rows, transformed and weighted for its link, and the way back to a formula."""

from collections.abc import Collection
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from dimorph.evolution.screening import WIDE
from dimorph.formula.evaluate import evaluate
from dimorph.formula.serialization import Tree
from dimorph.formula.tree import ONE, VARIABLE, Node, call, chained, constant, variable
from dimorph.inference.dataset import Dataset, padded
from dimorph.inference.likelihood.normal import Likelihood, Weighting
from dimorph.inference.linear_algebra import TINY, beyond, finite
from dimorph.inference.links import Link
from dimorph.inference.proposals.stepwise import best_columns, orthonormal, unit
from dimorph.kernels.lsq.columns import Sample
from dimorph.kernels.simd.lanes import WIDTH, aligned_copy
from dimorph.kernels.workspace import MAX_GENES, MAX_ROWS
from dimorph.model.noise import transformed
from dimorph.settings import LARGEST_SIZE
from dimorph.structure.part import Context, Part

FEW_ROWS = 64
DAMPING = (0.1, 1.0)  # the range of a step toward a likelihood's working response
SMALL_READINGS = 0.25  # the quantile below which errors no longer count as relative
USUAL_WEIGHTS, HEAVIEST = 0.9, 8.0  # a quantile, and the most that a row may weigh over it
LEAST_REST = 1e-2  # of the target's length
LARGE_OFFSET = 1e3  # times the target's spread


class Configuration(NamedTuple):
    """All that sets one island apart from the others, from one restart to the next."""

    kind: str  # one of `Settings.links`, or "plain"
    link: Link
    seed: int
    rows: Annotated[int, Field(gt=0, le=MAX_ROWS)]
    # 0 weights rows as the loss does; toward 1, by their relative error; None, by `weighting`.
    relative: float | None = 0.0
    weighting: Weighting = Weighting()  # of the reference's noise
    powers: int = 0  # how many variables may get a free exponent under a product link
    parsimony: float = 0.0
    tuning: bool = False
    bounded: bool = False
    max_size: Annotated[int, Field(gt=0, lt=2 * LARGEST_SIZE)] = LARGEST_SIZE
    terminals: tuple[Tree, ...] = ()  # what genes have as variables; by default, all that vary
    reference: Tree | None = None  # the formula whose errors weight the rows, for another loss
    trimmed: Annotated[float, Field(ge=0, lt=0.5)] = 0.0  # the share left out, as its outliers
    worst: tuple[int, ...] = ()  # rows that the sample must hold
    outputs: Annotated[tuple[Tree, ...], Field(min_length=1, max_length=MAX_GENES)] = (ONE,)
    context: Context | None = None
    compounds: bool = False  # whether genes may hold the `COMPOUNDS`
    kinks: bool = False  # whether genes may hold min, max and abs, though the user named none


def _sections(count: int, sections: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Splits the rows into sections, and pads each to whole SIMD vectors by repeating its rows.

    Returns the row at each place, whether that place is no padding, and where each section ends.
    """
    parts = np.array_split(np.arange(count), sections)
    places = np.concatenate([np.resize(part, padded(len(part))) for part in parts])
    real = np.concatenate([np.arange(padded(len(part))) < len(part) for part in parts])
    return places, real, np.cumsum([padded(len(part)) for part in parts], dtype=np.int64)


def most_rows(sections: int) -> int:
    return MAX_ROWS - WIDTH * (sections - 1)  # each section is padded


def _draw_rows(
    data: Dataset, configuration: Configuration, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Draws an island's rows. Also returns the least weight that one of them must carry."""
    trimmed, worst = configuration.trimmed, configuration.worst
    rows, least = data.draw(round(configuration.rows / (1 - trimmed)) - len(worst), rng)
    # More rows were drawn than are needed, so that the reference's worst can be left out.
    if configuration.reference and trimmed:
        p = evaluate(configuration.reference, data.inputs(rows))  # its predictions
        errors = np.abs(p - data.y[rows]) / (np.abs(p) + TINY) ** (configuration.relative or 0)
        rows = rows[np.argsort(errors, kind="stable")[: len(rows) - int(trimmed * len(rows))]]
    return np.union1d(rows, worst).astype(int), least


class Minibatch:
    """The kernels' sample for a configuration. Only the variables that vary are in it."""

    def __init__(
        self, part: Part, loss: Likelihood, configuration: Configuration, sections: int
    ) -> None:
        rng, data = np.random.default_rng(configuration.seed), part.data
        self.part, self.configuration = part, configuration
        self.link, self.outputs = configuration.link, configuration.outputs
        self.terminals = configuration.terminals or tuple(map(variable, part.varying.tolist()))

        rows, least = _draw_rows(data, configuration, rng)
        if sections > 1 and len(part.varying):
            # The paper's sections are those of its first variable.
            along = 0 if configuration.kind == "plain" else rng.integers(len(part.varying))
            position = part.variables(data.inputs(rows))[part.varying[along]]
            rows = rows[np.argsort(position, kind="stable")]
        places, real, ends = _sections(len(rows), sections)
        rows = rows[places]
        columns, shares = data.inputs(rows), np.maximum(data.weights[rows], least) * real
        self.inputs = part.variables(columns)
        self.weights = np.sqrt(shares / shares.sum())  # factors on the errors

        y = self._weigh_by_noise(loss, columns, data.y[rows], rng)
        outputs = np.array([evaluate(output, self.inputs) for output in self.outputs])
        if configuration.kind == "plain":
            target, basis = y * self.weights, np.zeros((0, len(rows)))
        else:
            self._pass_through_link(y)
            basis = self._free_columns(outputs)
            target = self._scaled_rest(basis)

        values = np.array([evaluate(t, self.inputs) for t in self.terminals]).reshape(-1, len(rows))
        box = np.c_[values.min(axis=1), values.max(axis=1)]
        for k, terminal in enumerate(self.terminals):
            if not terminal.args:  # a variable's range is known beyond the sample
                box[k] = part.box[terminal.column]
        weights = self.weights * outputs
        values, target, weights, basis = map(aligned_copy, (values, target, weights, basis))
        self.sample = Sample(values, target, weights, basis, basis, ends, box)

    def _weigh_by_noise(
        self, loss: Likelihood, columns: np.ndarray, y: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Weights the rows as the likelihood and the part ask, and returns the part's target."""
        reference = self.configuration.reference
        fitted = evaluate(reference, columns) if reference else y
        damping = rng.uniform(*DAMPING)
        y, self.weights = loss.working(y, fitted if reference else None, self.weights**2, damping)

        # Outliers lose their weight, unless they are most of the rows.
        knee, cutoff = self.configuration.weighting
        inliers = np.abs(transformed(y, knee) - transformed(fitted, knee)) <= cutoff
        if inliers.mean() >= 0.5:
            self.weights *= inliers
        # The noise is constant below the knee, and proportional to y above it.
        self._noise_sizes = np.hypot(1, y / knee)

        y, slope = self.part.target(columns, y)
        if self.configuration.relative is None:
            self._noise_sizes /= np.abs(slope)
        else:
            self.weights *= np.abs(slope) / (np.abs(slope).max() or 1.0)
        return finite(y)

    def _pass_through_link(self, y: np.ndarray) -> None:
        """Sets what the genes must add up to, and weights under which its errors stand for y's."""
        relative = self.configuration.relative
        self.wanted, slope = self.link.inverted(self.inputs, y)
        self.target = self.wanted
        if self.link.product:
            # A product is fitted in logarithms, and dy/d(log w) = w dy/dw.
            slope = slope * self.wanted
            self.target = np.log(np.abs(np.where(slope, self.wanted, 1.0)))

        small = _quantile(np.abs(y[y != 0]), SMALL_READINGS) if y.any() else 1.0
        scales = self._noise_sizes if relative is None else (np.abs(y) + small) ** relative
        slope = finite(np.abs(slope) / scales)
        # No few rows may outweigh all others: near a root, the slope has no bound.
        self.weights *= np.minimum(slope / (_quantile(slope, USUAL_WEIGHTS) or 1.0), HEAVIEST)
        self.weights /= np.abs(self.target * self.weights).max() or 1.0

    def _free_columns(self, outputs: np.ndarray) -> np.ndarray:
        """Returns an orthonormal basis of what the link fits without a gene.

        That is the intercepts and, for a product, the exponents of some variables.
        """
        basis = orthonormal(outputs * self.weights)
        self.powers: list[int] = []
        if self.link.product and self.configuration.powers:
            usable = self.part.varying
            if len(usable) > WIDE:
                usable = usable[[variable(column) in self.terminals for column in usable.tolist()]]
            is_never_zero = np.c_[self.inputs[usable], self.part.box[usable]].all(axis=1)
            usable = usable[is_never_zero]
            logs = unit(np.log(np.abs(self.inputs[usable])) * self.weights)
            whole = orthonormal(np.vstack([basis, logs]))
            # With too many variables, or some that others can stand in for, it picks the best.
            if len(usable) > min(self.configuration.powers, len(whole) - len(basis)):
                unexplained = beyond(basis, self.target * self.weights)
                picks = best_columns(beyond(basis, logs), unexplained, self.configuration.powers)
                usable, whole = usable[picks], orthonormal(np.vstack([basis, logs[picks]]))
            self.powers, basis = usable.tolist(), whole
        return basis

    def _scaled_rest(self, basis: np.ndarray) -> np.ndarray:
        """Returns what the basis leaves of the weighted target, scaled to a length of 1 at most.

        The weights are scaled by the same factor.
        """
        data, target = self.part.data, self.target * self.weights
        rest = beyond(basis, beyond(basis, target))  # the second pass removes the first's rounding
        # A target that the basis explains in full must not be blown up into noise.
        # But a target with a large offset has little else.
        least = LEAST_REST * min(1, LARGE_OFFSET * data.spread / (abs(data.mean) or data.spread))
        norm = max(np.linalg.norm(rest), least * np.linalg.norm(target)) or 1.0
        self.weights /= norm
        return rest / norm

    def narrowed(self, tree: Node) -> Node:
        """Writes a tree as a gene, whose variables are the numbers of the terminals.

        Any other variable becomes its mean.
        """
        if tree in self.terminals:
            return variable(self.terminals.index(tree))
        if tree.op == VARIABLE:
            return constant(self.inputs[tree.column].mean())
        return tree._replace(args=tuple(map(self.narrowed, tree.args)))

    def formula(self, genes: list[tuple[int, Node]], operators: Collection[str]) -> Node:
        """Fits the link around these genes, and returns the part's formula.

        Each gene comes with the number of its output.
        """
        if self.link.product:
            return self.link.around(self._product([gene for _, gene in genes], operators))
        terms = [*self.outputs, *(_times(gene, self.outputs[k]) for k, gene in genes)]
        weights = self._solve(np.array([evaluate(t, self.inputs) for t in terms]), self.target)
        return self.link.around(chained("+", map(_times, map(constant, weights), terms)))

    def _product(self, genes: list[Node], operators: Collection[str]) -> Node:
        """Fits a constant times powers of the genes, by least squares on their logarithms."""
        bases = [ONE, *map(variable, self.powers), *genes]
        is_exp = np.array([base.op == "exp" for base in bases])
        values = np.array([evaluate(base, self.inputs) for base in bases])
        logs = np.log(np.abs(values))
        logs[0] = 1  # its weight is the constant's logarithm
        for k in np.flatnonzero(is_exp):  # whose values may have overflowed
            logs[k] = evaluate(bases[k].args[0], self.inputs)
        exponents = self._solve(logs, self.target)

        # A base that changes sign, like any base where pow is banned, needs a whole exponent.
        # Each exponent is rounded to a multiple of its step, and a step of 0 leaves it free.
        step = 0 if "pow" in operators else 0.5 if "sqrt" in operators else 1
        steps = np.where(is_exp, 0, step)
        steps[(values.min(axis=1) < 0) & (values.max(axis=1) > 0)] = 1
        steps[0] = 0
        held = steps > 0
        if held.any():
            exponents[held] = np.round(exponents[held] / steps[held]) * steps[held]
            exponents[~held] = self._solve(logs[~held], self.target - exponents[held] @ logs[held])

        # The logarithms lost the signs. The constant takes the one that most rows' weight asks for,
        # once the odd powers have given theirs.
        signs, factors = np.sign(self.wanted), []
        for base, value, exponent in zip(bases[1:], values[1:], exponents[1:], strict=True):
            if value.max() < 0:
                base = call("neg", base)
            elif exponent % 2 == 1:
                signs = signs * np.copysign(1, value)
            factors.append(call("pow", base, constant(exponent)))
        scale = np.copysign(np.exp(exponents[0]), signs @ self.weights)
        return chained("*", [constant(scale), *factors])

    def _solve(self, design: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Returns the coefficients of weighted least squares. `design` has a row for each term."""
        weighted = finite(design * self.weights)
        scales = np.maximum(np.abs(weighted).max(axis=1), TINY)
        return np.linalg.lstsq(weighted.T / scales, target * self.weights)[0] / scales


def _times(a: Node, b: Node) -> Node:
    return a if b == ONE else call("*", a, b)


def _quantile(values: np.ndarray, share: float) -> float:
    """Returns a quantile without NumPy's interpolation, which takes twenty times as long."""
    return float(np.sort(values)[int(share * len(values))])
