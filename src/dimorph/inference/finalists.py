"""The formulas that may be chosen, each refitted on all rows, shortened and scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dimorph.errors import InputError
from dimorph.formula.algebra.factoring import is_polynomial, multiplied_out
from dimorph.formula.tree import Node, columns_in, size, terms
from dimorph.inference.archive import RIVAL_MARGIN, Archive
from dimorph.inference.constants import round_constants, shortened
from dimorph.inference.dataset import CHECKED_ROWS
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.rounding import released
from dimorph.inference.importance_sampling import NO_WORST_ROWS
from dimorph.inference.scores import Losses, losses_of
from dimorph.inference.uncertainty import Uncertainty
from dimorph.model.noise import Noise

THOROUGH, BRIEF, HASTY = 200, 12, 3  # iterations
MANY_ROWS = 10_000
CERTAIN = -1e300  # the length of an exact formula
# Times its size, that an exact polynomial may take when multiplied out.
ROOM_IN_ONE, ROOM_IN_SEVERAL = 1.5, 1.25


class Guess(NamedTuple):
    typed: Fit
    fitted: Fit


@dataclass(eq=False)
class Finalist:
    fit: Fit  # with the digits that are printed
    before: Fit  # on the rows that the search saw
    guess: int = 0  # its number, if it is the user's
    typed: bool = False  # with the constants that the user gave it
    is_chosen: bool = False
    size: int = 0  # as printed
    losses: Losses = Losses()  # noqa: RUF009
    unseen_loss: float | None = None
    uncertainty: Uncertainty | None = None
    probability: float = 0.0  # these three are for a rival
    leverage: float = 0.0
    noise: Noise = Noise()  # noqa: RUF009

    @property
    def error(self) -> float:
        return self.losses.ranking


def fit_guess(tree: Node, number: int, archive: Archive) -> Guess:
    """Even a round constant is fitted: a user types 1 for one that is unknown."""
    fitter = archive.fitter
    if breach := archive.space.breach(tree):
        raise InputError(f"guess {number} {breach}")
    # Errors of a poor start can pass for noise, so plain least squares gets a turn too.
    typed, opened = fitter.fit(tree, 0), released(tree)
    problem = fitter.problem(tree if archive.space.malformed(opened) else opened)
    starts = [problem.tree()]
    if not problem.is_too_large:
        problem.solve(THOROUGH)
        starts.append(problem.tree())
    fitted = min((fitter.fit(start, THOROUGH) for start in starts), key=lambda fit: fit.misfit)
    if not fitted.error < math.inf:
        raise InputError(f"guess {number} is not finite on every row, or has too many constants")
    return Guess(typed, archive.repaired(fitted if fitted.misfit <= typed.misfit else typed))


def finalists_of(archive: Archive, guesses: Sequence[Guess], only_guesses: bool) -> list[Finalist]:
    rivals = () if archive.fitter.noiseless else archive.rivals.values()
    found = {fit.tree: fit for fit in (*archive.front, *rivals)}
    finalists = [Finalist(fit, fit) for fit in found.values() if fit.size == 1 or not only_guesses]
    for number, guess in enumerate(guesses, 1):
        for fit, typed in ((guess.fitted, False), (guess.typed, True)):
            if archive.admits(fit):
                finalists.append(Finalist(fit, fit, number, typed))
    if not finalists:
        raise InputError(
            "no formula that obeys the limits was found: loosen them, or search longer"
        )
    return finalists


def final_fitter(archive: Archive) -> Fitter:
    """On more rows than the search saw."""
    seen, count = archive.fitter, min(archive.fitter.data.count, CHECKED_ROWS)
    if not archive.refits or count == seen.count:
        return seen
    return seen.on(count, seen.worst if seen.worst.pool > count else NO_WORST_ROWS)


def refit(finalists: list[Finalist], archive: Archive, fitter: Fitter) -> None:
    best = min(finalists, key=lambda finalist: (finalist.typed, finalist.fit.length))
    for finalist in finalists:
        if finalist.typed:
            finalist.fit = fitter.fit(finalist.fit.tree, 0)
            continue
        steps = BRIEF if fitter.count <= MANY_ROWS else HASTY
        fit = fitter.fit(
            finalist.fit.tree, THOROUGH if finalist is best or finalist.guess else steps
        )
        if finalist is best and not finalist.guess:
            named = archive.space.as_law(fit, fitter)
            fit = named if archive.admits(named) else fit
        if finalist.fit.length < best.before.length + RIVAL_MARGIN:
            fit = fitter.finished(fit)
        if archive.fitter.noiseless and finalist is best:
            plain = _as_polynomial(fit, fitter)
            fit = (plain if archive.admits(plain) else fit)._replace(length=CERTAIN)
        finalist.fit = printable(fit, finalist.before, archive, fitter)


def _as_polynomial(fit: Fit, fitter: Fitter) -> Fit:
    """An exact polynomial reads best multiplied out, even if a little longer.

    In several variables, only a sum does: a product such as a*(b - c) says more as it is.
    """
    is_in_one = len(columns_in(fit.tree)) == 1
    room = ROOM_IN_ONE if is_in_one else ROOM_IN_SEVERAL if len(terms(fit.tree)) > 2 else 0
    given = fit.tree, fitter.operators, fitter.space.positive
    if room and is_polynomial(fit.tree) and (tree := multiplied_out(*given)):
        plain = round_constants(fitter.fit(tree), fitter)
        if plain.size <= room * fit.size and fitter.is_exact(plain):
            return plain
    return fit


def printable(fit: Fit, before: Fit, archive: Archive, fitter: Fitter) -> Fit:
    """With as few digits as keep to the constraints, which new constants may have broken."""
    if not archive.admits(short := fit._replace(tree=shortened(fit, fitter))):
        fit = archive.repaired(fit, fitter)
        fit = fit if archive.admits(fit) else fitter.fit(before.tree, 0)
        short = fit._replace(tree=shortened(fit, fitter))
    return short if archive.admits(short) else fit


def score(finalists: list[Finalist], fitter: Fitter, quick: bool) -> None:
    """A `quick` one estimates the losses of a large table."""
    data, likelihood = fitter.data, fitter.likelihood
    rows = range(data.count)[: CHECKED_ROWS if quick else None]
    losses = losses_of([finalist.fit.tree for finalist in finalists], likelihood, rows)
    for finalist, its_losses in zip(finalists, losses, strict=True):
        finalist.losses, finalist.size = its_losses, size(fitter.space.printed(finalist.fit.tree))
    if data.unseen:
        rows = range(data.seen, data.count)[: len(rows)]
        losses = losses_of([finalist.before.tree for finalist in finalists], likelihood, rows)
        for finalist, unseen in zip(finalists, losses, strict=True):
            finalist.unseen_loss = unseen.loss
