"""From a front to the result: the last polish, the fit on all rows, and the choice."""

from __future__ import annotations

import math

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import CONSTANT, Node, walk
from dimorph.search.fitting import Fit, Fitter, covariance
from dimorph.search.front import Front
from dimorph.search.karva import decode, encode
from dimorph.search.polish import expanded, is_polynomial, round_constants
from dimorph.search.result import Member
from dimorph.search.table import CHECKED_ROWS, Table


def _falling(fits: list[Fit]) -> list[Fit]:
    """Those that no smaller formula beats in both error and description length."""
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: (fit.size, fit.length)):
        if not any(
            k.size == fit.size or (k.error <= fit.error and k.length <= fit.length) for k in kept
        ):
            kept.append(fit)
    return kept


def _errors(trees: list[Node], table: Table, start: int) -> np.ndarray:
    """Each tree's error from row `start` on, as the user's own evaluation gives it."""
    sums = np.zeros(len(trees))
    with np.errstate(all="ignore"):
        for first in range(start, table.count, 1 << 15):
            rows = slice(first, first + (1 << 15))
            inputs = np.ascontiguousarray(table.inputs(rows))
            for k, tree in enumerate(trees):
                errors = (evaluate(tree, inputs) - table.y[rows]) / table.spread
                sums[k] += table.weights[rows] @ errors**2
    return np.where(sums < math.inf, sums / table.weights[start:].sum(), math.inf)


def shortened(fit: Fit, fitter: Fitter) -> tuple[Node, tuple[float, ...]]:
    """Drops the digits that the data do not support. Gives the constants' standard errors too."""
    symbols, constants = encode(fit.tree)
    spare = max(1, fitter.count - len(fit.free))
    errors = np.zeros(len(constants))
    with np.errstate(all="ignore"):
        errors[fit.free] = np.sqrt(np.abs(np.diag(covariance(fit))) * fit.error / spare)
        errors *= np.abs(constants)
        # Each may add this to the error: together, far less than the noise can tell apart.
        allowance = (fit.error * min(1e-3, 0.1 / spare) + fitter.table.rounding / 100) / 4
        leeway = np.sqrt(allowance / np.diag(fit.curvature))
    for place, slack in zip(fit.free, leeway, strict=True):
        value = constants[place]
        shorter = (float(f"{value:.{digits}e}") for digits in range(17))
        constants[place] = next(
            (v for v in shorter if abs(v - value) <= min(slack, 0.005) * abs(value)), value
        )
    in_order = walk(decode(symbols.tolist(), errors.tolist()))
    standard_errors = tuple(node.value for node in in_order if node.op == CONSTANT)
    return decode(symbols.tolist(), constants.tolist()), standard_errors


def _as_polynomial(fit: Fit, fitter: Fitter, max_size: int) -> Fit:
    """An exact polynomial in one variable reads best multiplied out, even if a little longer."""
    columns = {node.column for node in walk(fit.tree) if node.op == "variable"}
    if (
        len(columns) == 1
        and is_polynomial(fit.tree)
        and (tree := expanded(fit.tree, fitter, False))
    ):
        plain = round_constants(fitter.fit(tree), fitter)
        if plain.size <= min(max_size, 1.5 * fit.size) and fitter.is_exact(plain):
            return plain
    return fit


def finish(front: Front, exact: bool, deadline: float) -> tuple[tuple[Member, ...], int]:
    """The members of the front, and which one is chosen. `front` stays as it is."""
    front, seen = front.copy(), front.fitter
    table = seen.table
    if not exact:
        for fit in sorted(front.fits.values(), key=lambda fit: fit.length)[:2]:
            front.polish(fit, deadline)

    count = min(table.count, CHECKED_ROWS)
    fitter = seen if count == seen.count else Fitter(table, count, seen.operators)
    iterations = (20 if count <= 10_000 else 3) if front.refits else 0
    origins = _falling(list(front.fits.values()))
    fits = [fitter.fit(fit.tree, iterations) for fit in origins]
    if exact and front.refits:
        k = min(range(len(fits)), key=lambda k: fits[k].length)
        fits[k] = _as_polynomial(fits[k], fitter, front.max_size)._replace(length=-math.inf)

    if front.refits:
        trees, standard_errors = zip(*(shortened(fit, fitter) for fit in fits), strict=True)
    else:
        trees = tuple(fit.tree for fit in fits)
        standard_errors = tuple((0.0,) * sum(n.op == CONSTANT for n in walk(t)) for t in trees)
    errors = _errors(list(trees), table, 0)
    unseen = _errors([fit.tree for fit in origins], table, table.seen) if table.unseen else None

    finite = [k for k in range(len(fits)) if errors[k] < math.inf]
    chosen = min(finite, key=lambda k: (fits[k].length, fits[k].size))
    kept: list[int] = []
    for k in sorted(finite, key=lambda k: (fits[k].size, errors[k])):
        # A formula that would hide the chosen one has a pole or too many constants.
        hides = k != chosen and fits[k].size <= fits[chosen].size
        hides = hides and (errors[k] <= errors[chosen] or fits[k].size == fits[chosen].size)
        rounding = k != chosen and chosen in kept and errors[chosen] <= table.rounding
        if not hides and not rounding and (not kept or errors[k] < errors[kept[-1]]):
            kept.append(k)

    def loss(error: float) -> float:
        return float(error) * table.spread * table.spread

    members = tuple(
        Member(
            trees[k],
            loss(errors[k]),
            standard_errors[k],
            None if unseen is None else loss(unseen[k]),
        )
        for k in kept
    )
    return members, kept.index(chosen)
