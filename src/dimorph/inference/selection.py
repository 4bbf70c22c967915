"""From an archive to the result: the last local search, the choice, and its rivals."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dimorph.errors import InputError
from dimorph.hyperparameters import TUNED
from dimorph.inference.approximation import approximations
from dimorph.inference.archive import Archive
from dimorph.inference.checks import autoregressive_pairs, checks_of
from dimorph.inference.constants import unrounded
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.extrapolation import (
    NEAR,
    UNLIMITED,
    singularity,
    turns_back,
    values_around,
    within_limits,
    without_gaps,
)
from dimorph.inference.finalists import (
    Finalist,
    Guess,
    final_fitter,
    finalists_of,
    printable,
    refit,
    score,
)
from dimorph.inference.memorizing import memorizes
from dimorph.inference.rivals import LEAST_ODDS, distinct, posterior, unmet_log_odds
from dimorph.inference.uncertainty import uncertainty
from dimorph.inference.verdict import Contest
from dimorph.model.model import Check, Verdict

LOCAL_SEARCHES = 3
LEADERS = 4  # formulas that meet the plain rivals, beside those of the front
TRIED_PROJECTIONS = 24
FAR_BETTER = 0.2  # of the variance
MISFIT_PER_ROW = 0.4  # nats, which is half as much noise again
NEXT_ROWS, FARTHEST = 5, 0.25  # new rows may lie so many mean gaps out, up to this share of a range
DECISIVE = 10.0  # log-odds
TREND = 3.5  # the least log-odds against a formula whose errors have one


class Selection(NamedTuple):
    front: list[Finalist]
    rivals: list[Finalist]  # the chosen one first
    checks: tuple[Check, ...]
    verdict: Verdict | None


@np.errstate(all="ignore")
def finish(
    archive: Archive, guesses: Sequence[Guess], *, searched: bool, quick: bool, deadline: float
) -> Selection:
    """A `quick` one estimates the losses of a large table."""
    is_noisy = (
        archive.refits and not archive.fitter.noiseless and archive.fitter.likelihood.has_noise
    )
    if is_noisy:
        archive = _allowing_for_correlation(archive)
    if is_noisy and searched:
        _search_near_the_best(archive, deadline)
        for law in archive.space.law_fits(archive.fitter):  # no local search may rewrite these
            archive.offer(law)
    choice = _Choice(archive, guesses, bool(guesses) and not searched, quick)
    return choice.selection(is_noisy)


def _in_order(fitter: Fitter, fit: Fit) -> Fitter:
    """One whose noise may be correlated in time, if this formula's errors are."""
    if not fitter.space.is_scalar or (pairs := autoregressive_pairs(fit, fitter)) is None:
        return fitter
    ordered = copy.copy(fitter)
    ordered.likelihood = fitter.likelihood.in_order(pairs)
    return fitter if ordered.likelihood is fitter.likelihood else ordered


def _allowing_for_correlation(archive: Archive) -> Archive:
    """Ranked anew: the waves that white noise would call for are then only chance."""
    if (fitter := _in_order(archive.fitter, archive.best)) is archive.fitter:
        return archive
    ranked = Archive(fitter)
    for fit in archive.members:
        ranked.offer(fitter.fit(fit.tree, 0))
    return ranked if ranked.fits else archive


def _search_near_the_best(archive: Archive, deadline: float) -> None:
    """Each local search may change which formula is next in line."""
    done: set[str] = set()
    for _ in range(LOCAL_SEARCHES):
        if fit := next((fit for fit in archive.members if fit.form not in done), None):
            done |= {fit.form, archive.local_search(fit, deadline).form}


class _Choice:
    def __init__(
        self, archive: Archive, guesses: Sequence[Guess], only_guesses: bool, quick: bool
    ) -> None:
        self.archive, self.quick, self.only_guesses = archive, quick, only_guesses
        self.is_given = only_guesses or archive.space.is_curve_fit  # the form, by the user
        self.finalists, fitter = finalists_of(archive, guesses, only_guesses), final_fitter(archive)
        if fitter is not archive.fitter and not fitter.noiseless:
            fitter = _in_order(fitter, fitter.fit(archive.best.tree, 0))
        self.fitter = fitter
        if archive.refits:
            refit(self.finalists, archive, fitter)
        score(self.finalists, fitter, quick)
        # None may fit worse than a guess as it was typed.
        least = min(map(self._badness, self.finalists))
        typed = [self._badness(finalist) for finalist in self.finalists if finalist.typed]
        self.worst = min([fitter.likelihood.worst_acceptable(least), *typed])

    def _badness(self, finalist: Finalist) -> float:
        return finalist.fit.misfit if self.fitter.likelihood.infers_noise else finalist.error

    def _is_acceptable(self, finalist: Finalist) -> bool:
        return self._badness(finalist) <= self.worst and finalist.error < math.inf

    def _added(self, fit: Fit) -> Finalist | None:
        """As a finalist, if it may be chosen."""
        if not (fit.length < math.inf and self.archive.admits(fit)):
            return None
        finalist = Finalist(printable(fit, fit, self.archive, self.fitter), fit)
        score([finalist], self.fitter, self.quick)
        finalist.unseen_loss = None  # it has seen all rows
        self.finalists.append(finalist)
        return finalist if self._is_acceptable(finalist) else None

    def selection(self, is_noisy: bool) -> Selection:
        ranked, fitter = self._by_evidence(is_noisy), self.fitter
        rivals, unmet, verdict = self._rivals(ranked), -math.inf, None
        checks = checks_of(ranked[0].fit, fitter) if is_noisy else []
        if is_noisy and fitter.space.is_scalar and not fitter.data.has_marks:
            contest = Contest(ranked[0].fit, fitter)
            lead = contest.smooth_lead()
            if any(check.name == "trend" and not check.passed for check in checks):
                lead = max(lead, TREND)
            verdict = contest.verdict(is_law=lead < 0)
            if not self.is_given:
                unmet = float(np.logaddexp(lead, unmet_log_odds(ranked[0].fit, fitter)))
            # Where errors are correlated, a row left out is predicted by its neighbours' errors.
            least_lead = DECISIVE if ranked[0].fit.residuals.noise.correlation else 0.0
            is_open = not (self.is_given or contest.follows_decades)
            if lead >= least_lead and is_open and fitter.likelihood.is_of_the_mean:
                chosen, error = self._approximation(contest, ranked)
                rivals = [chosen, *(rival for rival in rivals if rival.guess and rival != chosen)]
                verdict, checks = contest.verdict(False, error), checks_of(chosen.fit, fitter)
        if verdict and not (verdict.is_law or self.is_given):
            rivals[0] = self._without_gaps(rivals[0])
        if is_noisy and (pole := singularity(rivals[0].fit.tree, fitter.space)):
            at = pole.at - fitter.space.offsets[pole.column]
            checks.append(Check("pole", at, math.nan, False, variable=pole.column))
        self._describe(rivals, ranked[0], unmet)
        front = self._front(rivals[0])
        # An approximation's constants mean nothing, and may be no optimum of the likelihood.
        rivals[0].is_chosen, has_meaning = True, self.is_given or not verdict or verdict.is_law
        for finalist in {*front, *rivals} if self.archive.refits else ():
            profiles = finalist.is_chosen and has_meaning
            finalist.uncertainty = uncertainty(finalist.fit, fitter, profiles)
        return Selection(front, rivals, tuple(checks), verdict)

    def _by_evidence(self, is_noisy: bool) -> list[Finalist]:
        ranked = [finalist for finalist in self.finalists if self._is_acceptable(finalist)]
        if not ranked:
            raise InputError("the loss is not finite for any formula that was found")
        if self.only_guesses:
            ranked = [f for f in ranked if f.guess and not f.typed] or ranked
        ranked.sort(key=lambda finalist: (finalist.fit.length, finalist.size))
        if self.is_given or not is_noisy:
            return ranked

        least = math.inf
        for finalist in ranked:
            if (fit := finalist.fit).length < least - math.log(LEAST_ODDS):
                finalist.fit = fit._replace(length=fit.length + self._suspicion(fit))
                least = min(least, finalist.fit.length)
        ranked.sort(key=lambda finalist: (finalist.fit.length, finalist.size))
        for amend in (unrounded, self._within_range):
            best = ranked[0]
            if (other := amend(best.fit, self.fitter)) and (amended := self._added(other)):
                amended.fit = amended.fit._replace(length=min(best.fit.length, other.length))
                amended.guess, ranked[0] = best.guess, amended
        return ranked

    def _suspicion(self, fit: Fit) -> float:
        """Nats for faults that are too dear to look for during the search."""
        noise, factors = fit.residuals.noise, fit.residuals.factors
        has_outliers = fit.residuals.weighting.cutoff < math.inf
        is_exact = fit.error <= self.fitter.data.rounding or (has_outliers and not noise.absolute)
        if is_exact and memorizes(self.fitter.problem(fit.tree), factors):
            return math.inf
        space = self.fitter.space
        is_erratic = singularity(fit.tree, space, noise.range) or turns_back(fit.tree, space)
        return TUNED.near_pole_cost if is_erratic else 0.0

    def _within_range(self, fit: Fit, fitter: Fitter) -> Fit | None:
        """A count or a share keeps to its range. A doubtful form keeps the readings' sign."""
        limits, reach = fit.residuals.noise.range, NEAR
        if limits == UNLIMITED and fitter.data.is_nonnegative and unmet_log_odds(fit, fitter) > 0:
            limits, reach = (0.0, math.inf), min(FARTHEST, NEXT_ROWS / fitter.data.count)
        values = np.r_[fitter.values(fit.tree), values_around(fit.tree, fitter.space, reach)]
        tree = within_limits(fit.tree, values, limits, fitter.space)
        return None if tree is fit.tree else fitter.fit(tree, 0)

    def _without_gaps(self, chosen: Finalist) -> Finalist:
        """An approximation's domain ends by accident, so it should have a value beyond that."""
        tree = without_gaps(chosen.fit.tree, self.fitter.space)
        if tree == chosen.fit.tree or not (whole := self._added(self.fitter.fit(tree, 0))):
            return chosen
        whole.guess = chosen.guess
        return whole

    def _approximation(
        self, contest: Contest, ranked: list[Finalist]
    ) -> tuple[Finalist, float | None]:
        """With its expected squared error on new rows.

        That error sees only the large values. So it takes the first that the likelihood does not
        reject, or that predicts far better than the formula with the most evidence does.
        """
        contenders = ranked[:LEADERS]
        for finalist in ranked[LEADERS:]:
            if finalist.size < min(other.size for other in contenders) and not finalist.typed:
                contenders.append(finalist)
        searched = {f.fit.tree: f for f in contenders if f.fit.length < math.inf}
        best = ranked[0].fit
        worst = best.misfit + MISFIT_PER_ROW * best.residuals.rows + best.size
        found = approximations(contest, [finalist.fit for finalist in searched.values()])
        for rank, (tree, error) in enumerate(found):
            most_misfit = math.inf if error < contest.error - FAR_BETTER else worst
            if tree in searched:
                if searched[tree].fit.misfit < most_misfit:
                    return searched[tree], error
            elif rank < TRIED_PROJECTIONS and (simple := self.fitter.space.simplified(tree)):
                fit = self.fitter.fit(simple, 0)
                if fit.misfit < most_misfit and (projected := self._added(fit)):
                    return projected, error
        return ranked[0], None

    def _rivals(self, ranked: list[Finalist]) -> list[Finalist]:
        """A guess stays among them for comparison, however unlikely it is."""
        fits, trees = [f.fit for f in ranked], [f.before.tree for f in ranked]
        rivals = [ranked[k] for k in distinct(fits, trees, self.fitter)]
        for guess in self._guesses():
            if twin := next((r for r in rivals if r.fit.form == guess.fit.form), None):
                twin.guess = guess.guess
            elif guess.guess not in (rival.guess for rival in rivals):
                rivals.append(guess)
        return rivals

    def _guesses(self) -> list[Finalist]:
        return [f for f in self.finalists if f.guess and not f.typed and f.error < math.inf]

    def _describe(self, rivals: list[Finalist], best: Finalist, unmet: float) -> None:
        """`unmet` is the log of the odds of all other forms against the `best` one."""
        lengths = [best.fit.length, *(rival.fit.length for rival in rivals if rival is not best)]
        temper = 1.0 if self.is_given else TUNED.evidence_temper
        shares = posterior(lengths, unmet, temper)
        for rival, share in zip(rivals, shares[-len(rivals) :], strict=True):
            rival.probability = share
            rival.noise = self.fitter.noise(rival.fit, outliers=rival is rivals[0])
            rival.leverage = 0.0 if self.is_given else 1 / max(rival.fit.residuals.rows, 1)

    def _front(self, chosen: Finalist) -> list[Finalist]:
        """Sizes rise and losses fall. What would hide the chosen one is too unlikely to list."""
        is_exact = chosen.fit.error <= self.fitter.data.rounding
        smaller = [f for f in self.finalists if f.size < chosen.size and f.error > chosen.error]
        larger = [f for f in self.finalists if f.size > chosen.size and not is_exact]
        kept: list[Finalist] = []
        for finalist in sorted([*smaller, chosen, *larger], key=lambda f: (f.size, f.error)):
            if finalist.error < (kept[-1].error if kept else math.inf):
                kept.append(finalist)
        # A guess has a place too, unless the chosen formula has its size.
        by_size = {finalist.size: finalist for finalist in (*kept, *self._guesses(), chosen)}
        return [by_size[size] for size in sorted(by_size)]
