"""From an archive to the result: the last local search, the fit on all rows, and the choice."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dimorph.errors import InputError
from dimorph.formula.algebra.factoring import is_polynomial, multiplied_out
from dimorph.formula.tree import Node, columns_in, size, terms
from dimorph.inference.archive import Archive
from dimorph.inference.constants import round_constants, shortened
from dimorph.inference.dataset import CHECKED_ROWS
from dimorph.inference.dependence import independent_share
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.importance_sampling import NO_WORST_ROWS
from dimorph.inference.rivals import distinct, probabilities
from dimorph.inference.scores import Losses, losses_of
from dimorph.inference.uncertainty import Uncertainty
from dimorph.model.noise import Noise

THOROUGH = 200  # iterations
MANY_ROWS = 10_000
SHORT = 12  # nodes: no one needs a shorter formula at the cost of accuracy


class Guess(NamedTuple):
    typed: Fit
    fitted: Fit


@dataclass(eq=False)
class Finalist:
    fit: Fit  # with the digits that are printed
    before: Fit  # on the rows that the search saw
    guess: int = 0  # its number, if it is the user's
    typed: bool = False  # with the constants that the user gave it
    size: int = 0  # as printed
    losses: Losses = Losses()  # noqa: RUF009
    unseen_loss: float | None = None
    uncertainty: Uncertainty | None = None
    probability: float = 0.0  # these two are for a rival
    noise: Noise = Noise()  # noqa: RUF009

    @property
    def error(self) -> float:
        return self.losses.ranking


class Selection(NamedTuple):
    front: list[Finalist]
    rivals: list[Finalist]  # the chosen one first


def finish(
    archive: Archive,
    guesses: Sequence[Guess],
    *,
    searched: bool,
    quick: bool,
    deadline: float,
    uncertainty: Callable[[Fit, Fitter], Uncertainty],
) -> Selection:
    """A `quick` one estimates the losses of a large table."""
    exact = archive.fitter.noiseless
    if searched and not exact:
        archive = _tempered(archive)
        _search_near_the_best(archive, deadline)
    is_curve_fit = bool(guesses) and not searched
    finalists = _finalists(archive, guesses, exact, is_curve_fit)
    fitter = _refit(finalists, archive, exact)
    _score(finalists, fitter, quick)
    ranked = _ranked(finalists, fitter, is_curve_fit)
    rivals = _rivals(ranked, finalists, fitter)
    front = _front(finalists, ranked[0], fitter)
    for finalist in {*front, *rivals} if archive.refits else ():
        finalist.uncertainty = uncertainty(finalist.fit, fitter)
    return Selection(front, rivals)


def fit_guess(tree: Node, number: int, archive: Archive) -> Guess:
    """Even a round constant is fitted: a user types 1 for one that is unknown."""
    fitter = archive.fitter
    if breach := archive.space.breach(tree):
        raise InputError(f"guess {number} {breach}")
    typed, fitted = fitter.fit(tree, 0), fitter.fit(tree, 200, everything=True)
    if archive.space.malformed(fitted.tree):  # such as an exponent that the units fix
        fitted = fitter.fit(tree, 200)
    if not fitted.error < math.inf:
        raise InputError(f"guess {number} is not finite on every row, or has too many constants")
    return Guess(typed, archive.repaired(fitted if fitted.misfit <= typed.misfit else typed))


def _as_polynomial(fit: Fit, fitter: Fitter) -> Fit:
    """An exact polynomial reads best multiplied out, even if a little longer.

    In several variables, only a sum does: a product such as a*(b - c) says more as it is.
    """
    room = 1.5 if len(columns_in(fit.tree)) == 1 else 1.25 * (len(terms(fit.tree)) > 2)
    given = fit.tree, fitter.operators, fitter.space.positive
    if room and is_polynomial(fit.tree) and (tree := multiplied_out(*given)):
        plain = round_constants(fitter.fit(tree), fitter)
        if plain.size <= room * fit.size and fitter.is_exact(plain):
            return plain
    return fit


def _tempered(archive: Archive) -> Archive:
    """Ranked anew, if neighbouring rows turn out not to be independent."""
    fitter, best = archive.fitter, archive.best
    if not (archive.refits and fitter.space.is_scalar and best.size > SHORT):
        return archive
    if (share := independent_share(best, fitter)) == 1:
        return archive
    tempered = Archive(copy.copy(fitter))
    tempered.fitter.independent = share
    for fit in archive.members:
        tempered.offer(tempered.fitter.fit(fit.tree, 0))
    return tempered if tempered.fits else archive


def _search_near_the_best(archive: Archive, deadline: float) -> None:
    """Each local search may change which formula is next in line."""
    done: set[str] = set()
    for _ in range(3):
        if fit := next((fit for fit in archive.members if fit.form not in done), None):
            done |= {fit.form, archive.local_search(fit, deadline).form}


def _finalists(
    archive: Archive, guesses: Sequence[Guess], exact: bool, is_curve_fit: bool
) -> list[Finalist]:
    found = {fit.tree: fit for fit in (*archive.front, *(() if exact else archive.rivals.values()))}
    finalists = [Finalist(fit, fit) for fit in found.values() if fit.size == 1 or not is_curve_fit]
    for number, guess in enumerate(guesses, 1):
        for fit, typed in ((guess.fitted, False), (guess.typed, True)):
            finalists += [Finalist(fit, fit, number, typed)] * archive.admits(fit)
    if not finalists:
        raise InputError(
            "no formula that obeys the limits was found: loosen them, or search longer"
        )
    return finalists


def _refit(finalists: list[Finalist], archive: Archive, exact: bool) -> Fitter:
    """On more rows, and with the digits to print. Gives the fitter of those rows."""
    seen, count = archive.fitter, min(archive.fitter.data.count, CHECKED_ROWS)
    if not archive.refits:
        return seen
    worst = seen.worst if seen.worst.pool > count else NO_WORST_ROWS
    fitter = seen if count == seen.count else seen.on(count, worst)
    best = min(finalists, key=lambda finalist: (finalist.typed, finalist.fit.length))
    for finalist in finalists:
        steps = THOROUGH if finalist is best or finalist.guess else 12 if count <= MANY_ROWS else 3
        fit = fitter.fit(finalist.fit.tree, 0 if finalist.typed else steps)
        if exact and finalist is best:
            plain = _as_polynomial(fit, fitter)
            fit = (plain if archive.admits(plain) else fit)._replace(length=-1e300)
        finalist.fit = fit if finalist.typed else _printable(fit, finalist.before, archive, fitter)
    return fitter


def _printable(fit: Fit, before: Fit, archive: Archive, fitter: Fitter) -> Fit:
    """With as few digits as keep to the constraints, which new constants may have broken."""
    if not archive.admits(short := fit._replace(tree=shortened(fit, fitter))):
        fit = archive.repaired(fit, fitter)
        fit = fit if archive.admits(fit) else fitter.fit(before.tree, 0)
        short = fit._replace(tree=shortened(fit, fitter))
    return short if archive.admits(short) else fit


def _score(finalists: list[Finalist], fitter: Fitter, quick: bool) -> None:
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


def _ranked(finalists: list[Finalist], fitter: Fitter, is_curve_fit: bool) -> list[Finalist]:
    """None fits worse than a guess."""

    def badness(finalist: Finalist) -> float:
        return fitter.likelihood.badness(finalist.fit.residuals, finalist.error)

    worst = min((badness(f) for f in finalists if f.typed), default=math.inf)
    worst = min(worst, fitter.likelihood.worst_acceptable(min(map(badness, finalists))))
    choice = [f for f in finalists if badness(f) <= worst and f.error < math.inf]
    if not choice:
        raise InputError("the loss is not finite for any formula that was found")
    if is_curve_fit and any(f.guess and not f.typed for f in choice):
        choice = [f for f in choice if f.guess and not f.typed]
    return sorted(choice, key=lambda f: (f.fit.length, f.size))


def _rivals(ranked: list[Finalist], finalists: list[Finalist], fitter: Fitter) -> list[Finalist]:
    """A guess stays among them for comparison, however unlikely it is."""
    fits, trees = [f.fit for f in ranked], [f.before.tree for f in ranked]
    rivals = [ranked[k] for k in distinct(fits, trees, fitter)]
    for guess in (f for f in finalists if f.guess and not f.typed and f.error < math.inf):
        if twin := next((r for r in rivals if r.fit.form == guess.fit.form), None):
            twin.guess = guess.guess
        else:
            rivals.append(guess)
    for rival, probability in zip(rivals, probabilities([r.fit for r in rivals]), strict=True):
        rival.probability = probability
        rival.noise = fitter.noise(rival.fit, outliers=rival is ranked[0])
    return rivals


def _front(finalists: list[Finalist], chosen: Finalist, fitter: Fitter) -> list[Finalist]:
    """Sizes rise and losses fall. What would hide the chosen one is too unlikely to list."""
    exact = chosen.fit.error <= fitter.data.rounding
    smaller = [f for f in finalists if f.size < chosen.size and f.error > chosen.error]
    larger = [f for f in finalists if f.size > chosen.size and not exact]
    kept: list[Finalist] = []
    for finalist in sorted([*smaller, chosen, *larger], key=lambda f: (f.size, f.error)):
        if finalist.error < (kept[-1].error if kept else math.inf):
            kept.append(finalist)
    # A guess has a place too, unless the chosen formula has its size.
    guessed = {f.size: f for f in finalists if f.guess and not f.typed and f.error < math.inf}
    by_size = {f.size: f for f in kept} | guessed | {chosen.size: chosen}
    return [by_size[size] for size in sorted(by_size)]
