"""The formulas that may be chosen: each refitted, shortened and scored, with its probability."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.algebra.simplify import is_polynomial, multiplied_out
from dimorph.formula.tree import Node, columns_in, size, terms
from dimorph.hyperparameters import TUNED
from dimorph.inference.archive import RIVAL_MARGIN, Archive
from dimorph.inference.constants import round_constants, shortened
from dimorph.inference.dataset import CHECKED_ROWS
from dimorph.inference.evidence import ITERATIONS, Fit, Fitter
from dimorph.inference.extrapolation import values_around
from dimorph.inference.fitting.rounding import released
from dimorph.inference.scores import Losses, losses_of
from dimorph.inference.uncertainty import Uncertainty
from dimorph.model.noise import Noise

THOROUGH, HASTY = 200, 3  # iterations
MANY_ROWS = 10_000
CERTAIN = -1e300  # the length of an exact formula
# Times its size, that an exact polynomial may take when multiplied out.
ROOM_IN_ONE, ROOM_IN_SEVERAL = 1.5, 1.25

MOST_LISTED = 10
LEAST_ODDS = 1e-3  # against the chosen formula
MOST_LOG_ODDS = 50.0  # against overflow
SAME = 0.02  # of the noise: formulas that differ by less, even beyond the data, are one function
ROUNDING = 1e-9  # and so are those that differ by this share of their values
REACH = 0.5  # of a variable's range, beyond the data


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
        """The loss, in a form that ranks at any scale."""
        return self.losses.ranking

    def merit(self) -> tuple[float, int]:
        """Returns the key that sorts the most probable first, and of equals the shortest."""
        return self.fit.length, self.size


def fit_guess(tree: Node, number: int, archive: Archive) -> Guess:
    """Fits even the round constants of a guess, since a user types 1 for one that is unknown."""
    fitter = archive.fitter
    if breach := archive.space.breach(tree):
        raise InputError(f"guess {number} {breach}")
    typed, opened = fitter.fit(tree, 0), released(tree)
    problem = fitter.problem(tree if archive.space.malformed(opened) else opened)
    starts = [problem.tree()]
    # Errors of a poor start can pass for noise, so plain least squares gets a turn too.
    if not problem.is_too_large:
        problem.solve(THOROUGH)
        starts.append(problem.tree())
    fitted = min((fitter.fit(start, THOROUGH) for start in starts), key=lambda fit: fit.misfit)
    if not fitted.error < math.inf:
        raise InputError(f"guess {number} is not finite on every row, or has too many constants")
    return Guess(typed, archive.repaired(fitted if fitted.misfit <= typed.misfit else typed))


class Shortlist:
    """The archive's front and rivals, and the guesses, as the last fitter judges them."""

    def __init__(
        self,
        archive: Archive,
        fitter: Fitter,
        guesses: Sequence[Guess],
        only_guesses: bool,
        quick: bool,
    ) -> None:
        """Refits and scores the finalists. If `quick`, a large table's losses are estimated."""
        self.archive, self.fitter, self.space = archive, fitter, fitter.space
        self.only_guesses = only_guesses
        self._scored_rows = range(fitter.data.count)[: CHECKED_ROWS if quick else None]
        rivals = () if fitter.noiseless else archive.rivals.values()
        fits = {fit.tree: fit for fit in (*archive.front, *rivals)}.values()
        self.finalists = [Finalist(fit, fit) for fit in fits if fit.size == 1 or not only_guesses]
        for number, guess in enumerate(guesses, 1):
            for fit, typed in ((guess.fitted, False), (guess.typed, True)):
                if archive.admits(fit):
                    self.finalists.append(Finalist(fit, fit, number, typed))
        if not self.finalists:
            raise InputError(
                "no formula that obeys the limits was found: loosen them, or search longer"
            )
        if archive.refits:
            # The most probable one. False sorts first, so a guess as typed comes last.
            best = min(self.finalists, key=lambda finalist: (finalist.typed, finalist.fit.length))
            for finalist in self.finalists:
                finalist.fit = self._refitted(finalist, best)
        self._score(self.finalists)
        self._score_unseen()
        # The chosen one may fit no worse than a guess as it was typed.
        least = min(map(self._badness, self.finalists))
        as_typed = [self._badness(finalist) for finalist in self.finalists if finalist.typed]
        self._worst = min([fitter.likelihood.worst_acceptable(least), *as_typed])

    def _refitted(self, finalist: Finalist, best: Finalist) -> Fit:
        """Returns the fit on the last fitter's rows. The `best` finalist gets the most care."""
        fitter, before, admits = self.fitter, finalist.before, self.archive.admits
        if finalist.typed:
            return fitter.fit(before.tree, 0)
        steps = ITERATIONS if fitter.count <= MANY_ROWS else HASTY
        fit = fitter.fit(before.tree, THOROUGH if finalist is best or finalist.guess else steps)
        if finalist is best and not finalist.guess and self.space.catalogue:
            named = self.space.catalogue.named(fit, fitter)
            fit = named if admits(named) else fit
        if before.length < best.before.length + RIVAL_MARGIN:
            fit = fitter.finished(fit)
        if fitter.noiseless and finalist is best:
            plain = _as_polynomial(fit, fitter)
            fit = (plain if admits(plain) else fit)._replace(length=CERTAIN)
        return self._printable(fit, before)

    def _printable(self, fit: Fit, before: Fit) -> Fit:
        """Returns the fit with as few digits as obey the limits, which a refit may have broken."""
        fitter, admits = self.fitter, self.archive.admits
        if not admits(short := fit._replace(tree=shortened(fit, fitter))):
            fit = self.archive.repaired(fit, fitter)
            fit = fit if admits(fit) else fitter.fit(before.tree, 0)
            short = fit._replace(tree=shortened(fit, fitter))
        return short if admits(short) else fit

    def _score(self, finalists: list[Finalist]) -> None:
        """Gives each finalist its losses and its printed size."""
        trees = [finalist.fit.tree for finalist in finalists]
        scores = losses_of(trees, self.fitter.likelihood, self._scored_rows)
        for finalist, losses in zip(finalists, scores, strict=True):
            finalist.losses, finalist.size = losses, size(self.space.printed(finalist.fit.tree))

    def _score_unseen(self) -> None:
        """Gives each finalist its loss on any held-out rows, as it was before it saw them."""
        data = self.fitter.data
        if data.unseen:
            rows = range(data.seen, data.count)[: len(self._scored_rows)]
            trees = [finalist.before.tree for finalist in self.finalists]
            scores = losses_of(trees, self.fitter.likelihood, rows)
            for finalist, losses in zip(self.finalists, scores, strict=True):
                finalist.unseen_loss = losses.loss

    def _badness(self, finalist: Finalist) -> float:
        """Returns the figure by which the likelihood tells the worse of two fits."""
        return finalist.fit.misfit if self.fitter.likelihood.infers_noise else finalist.error

    def is_acceptable(self, finalist: Finalist) -> bool:
        """Returns whether it fits well enough to be chosen."""
        return self._badness(finalist) <= self._worst and finalist.error < math.inf

    def fitted_guesses(self) -> list[Finalist]:
        """Returns the guesses with their fitted constants."""
        return [f for f in self.finalists if f.guess and not f.typed and f.error < math.inf]

    def added(self, fit: Fit) -> Finalist | None:
        """Makes a finalist of a fit on the last fitter's rows. Returns it if it may be chosen."""
        if not (fit.length < math.inf and self.archive.admits(fit)):
            return None
        finalist = Finalist(self._printable(fit, fit), fit)
        self._score([finalist])
        self.finalists.append(finalist)
        return finalist if self.is_acceptable(finalist) else None

    def amended(self, finalist: Finalist, fit: Fit | None) -> Finalist:
        """Returns a finalist that has the new fit, or this one if that is not acceptable."""
        if not fit or fit.tree == finalist.fit.tree or not (new := self.added(fit)):
            return finalist
        new.fit = new.fit._replace(length=min(finalist.fit.length, fit.length))
        new.guess = finalist.guess
        return new


def _as_polynomial(fit: Fit, fitter: Fitter) -> Fit:
    """Multiplies an exact polynomial out, since that reads best even if it is a little longer.

    In several variables, only a sum does: a product such as a*(b - c) says more as it is.
    """
    is_in_one = len(columns_in(fit.tree)) == 1
    if not (is_polynomial(fit.tree) and (is_in_one or len(terms(fit.tree)) > 2)):
        return fit
    if tree := multiplied_out(fit.tree, fitter.operators, fitter.space.positive):
        plain = round_constants(fitter.fit(tree), fitter)
        room = ROOM_IN_ONE if is_in_one else ROOM_IN_SEVERAL
        if plain.size <= room * fit.size and fitter.is_exact(plain):
            return plain
    return fit


def distinct(ranked: Sequence[Finalist], fitter: Fitter) -> list[Finalist]:
    """Returns the first finalist of each function that is likely enough."""
    bar = ranked[0].fit.length - math.log(LEAST_ODDS)
    noise, kept = fitter.noise(ranked[0].fit), dict[Finalist, np.ndarray]()
    for finalist in (finalist for finalist in ranked if finalist.fit.length <= bar):
        values = values_around(finalist.before.tree, fitter.space, REACH)  # with all its digits
        slack = SAME * noise.at(values) + ROUNDING * (np.abs(values) + fitter.data.spread)
        if all(
            other.fit.form != finalist.fit.form and (np.abs(values - theirs) > slack).any()
            for other, theirs in kept.items()
        ):
            kept[finalist] = values
    return list(kept)[:MOST_LISTED]


def posterior(lengths: list[float], unmet: float, temper: float) -> list[float]:
    """Returns the probabilities. The rest goes to forms with the log-odds `unmet` to the first.

    No prior is quite right, so the evidence is tempered (Grünwald and van Ommen 2017).
    """
    # The odds against the first are exp(-temper·(length - first length)), and at most 1.
    odds = np.exp(temper * np.fmin(np.subtract(lengths[0], lengths), 0))
    return (odds / (odds.sum() + math.exp(min(unmet, MOST_LOG_ODDS)))).tolist()


def unmet_log_odds(fit: Fit, fitter: Fitter) -> float:
    """Returns the log-odds that the truth is a formula which the search did not meet.

    A search meets nearly all plain forms, and only a few of those as involved as this. An involved
    form passes for another law only by fitting its constants to it.
    """
    # The cost of the form, times the root of the number of its constants.
    involvement = fitter.space.prior(fit.tree)[0] * math.sqrt(len(fit.information))
    return TUNED.unmet_base + TUNED.unmet_growth * involvement
