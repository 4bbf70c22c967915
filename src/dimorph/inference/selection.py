"""From an archive to the result: the last local search, the choice, and its rivals."""

import copy
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dimorph.errors import InputError
from dimorph.hyperparameters import TUNED
from dimorph.inference import extrapolation
from dimorph.inference.archive import Archive
from dimorph.inference.checks import autoregressive_pairs, checks_of, memorizes
from dimorph.inference.constants import unrounded
from dimorph.inference.dataset import CHECKED_ROWS
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.finalists import (
    LEAST_ODDS,
    Finalist,
    Guess,
    Shortlist,
    distinct,
    posterior,
    unmet_log_odds,
)
from dimorph.inference.likelihood.normal import ALMOST_EXACT
from dimorph.inference.scores import NO_WORST_ROWS
from dimorph.inference.uncertainty import uncertainty
from dimorph.inference.verdict import DECISIVE, Contest, approximations
from dimorph.model.model import Check, Verdict

LOCAL_SEARCHES = 3
LEADERS = 4  # formulas that meet the plain rivals, beside those of the front
TRIED_PROJECTIONS = 24
FAR_BETTER = 0.2  # of the variance: a smaller error by so much excuses any misfit
MISFIT_PER_ROW = 0.4  # nats, which is half as much noise again
NEXT_ROWS, FARTHEST = 5, 0.25  # new rows may lie so many mean gaps out, up to this share of a range
TREND = 3.5  # the least log-odds against a formula whose errors have one
PROFILE_SECONDS = 0.15  # that the intervals get once the deadline has passed


class Selection(NamedTuple):
    front: list[Finalist]
    rivals: list[Finalist]  # the chosen one first
    checks: tuple[Check, ...]
    verdict: Verdict | None


def finish(
    archive: Archive, guesses: Sequence[Guess], *, searched: bool, quick: bool, deadline: float
) -> Selection:
    """Chooses among the archive and the guesses. A `quick` one estimates a large table's losses."""
    fitter = archive.fitter
    is_noisy = archive.refits and not fitter.noiseless and fitter.likelihood.has_noise
    if is_noisy:
        archive = _allowing_for_correlation(archive)
        if searched:
            _search_near_the_best(archive, deadline)
    only_guesses = bool(guesses) and not searched
    choice = _Choice(archive, _final_fitter(archive), guesses, only_guesses, quick)
    return choice.selection(is_noisy, deadline)


def _in_order(fitter: Fitter, fit: Fit) -> Fitter:
    """Returns a fitter whose noise may be correlated in time, if this formula's errors are."""
    if not fitter.space.is_scalar or (pairs := autoregressive_pairs(fit, fitter)) is None:
        return fitter
    ordered = copy.copy(fitter)
    ordered.likelihood = fitter.likelihood.in_order(pairs)
    return fitter if ordered.likelihood is fitter.likelihood else ordered


def _allowing_for_correlation(archive: Archive) -> Archive:
    """Ranks the archive anew under a correlated noise, which explains waves as chance."""
    if (fitter := _in_order(archive.fitter, archive.best)) is archive.fitter:
        return archive
    ranked = Archive(fitter)
    for fit in archive.members:
        ranked.offer(fitter.fit(fit.tree, 0))
    return ranked if ranked.fits else archive


def _search_near_the_best(archive: Archive, deadline: float) -> None:
    """Offers the neighbours of the most probable forms, and then the named laws as they are."""
    done: set[str] = set()
    for _ in range(LOCAL_SEARCHES):  # each may change which formula is next in line
        if fit := next((fit for fit in archive.members if fit.form not in done), None):
            done |= {fit.form, archive.local_search(fit, deadline).form}
    if catalogue := archive.space.catalogue:
        for law in catalogue.fits(archive.fitter):
            archive.offer(law)


def _final_fitter(archive: Archive) -> Fitter:
    """Returns a fitter on more rows than the search saw, if there are more."""
    seen, count = archive.fitter, min(archive.fitter.data.count, CHECKED_ROWS)
    if not archive.refits or count == seen.count:
        return seen
    fitter = seen.on(count, seen.worst if seen.worst.pool > count else NO_WORST_ROWS)
    return fitter if fitter.noiseless else _in_order(fitter, fitter.fit(archive.best.tree, 0))


class _Choice(Shortlist):
    """A shortlist that chooses by the evidence or, if no formula is a law, by prediction."""

    @property
    def is_given(self) -> bool:
        """Whether the user gave the form."""
        return self.only_guesses or self.space.is_curve_fit

    def selection(self, is_noisy: bool, deadline: float) -> Selection:
        """Makes the choice, and describes the finalists that are listed."""
        fitter, space = self.fitter, self.space
        ranked = self._by_evidence(is_noisy)
        best, rivals = ranked[0], self._rivals(ranked)
        checks = checks_of(best.fit, fitter) if is_noisy else []
        unmet, verdict = -math.inf, None  # `unmet` are the log-odds that no rival is the truth
        if is_noisy and space.is_scalar and fitter.likelihood.has_plain_rows:
            contest = Contest(best.fit, fitter)
            lead = contest.smooth_lead()
            if any(check.name == "trend" and not check.passed for check in checks):
                lead = max(lead, TREND)
            verdict = contest.verdict(is_law=lead < 0)
            if not self.is_given:
                # A few readings favour the choice of a simple formula, but they do not prove it.
                unmet = np.logaddexp(lead + contest.benefit, unmet_log_odds(best.fit, fitter))
            # Where errors are correlated, a row left out is predicted by its neighbours' errors.
            least_lead = DECISIVE if best.fit.residuals.noise.correlation else 0.0
            is_open = not (self.is_given or contest.follows_decades)
            if lead >= least_lead and is_open and fitter.likelihood.is_of_the_mean:
                chosen, error = self._approximation(contest, ranked)
                rivals = [chosen, *(rival for rival in rivals if rival.guess and rival != chosen)]
                verdict, checks = contest.verdict(False, error), checks_of(chosen.fit, fitter)

        # An approximation's domain ends by accident, and its constants mean nothing.
        has_meaning = self.is_given or not verdict or verdict.is_law
        if not has_meaning:
            whole = extrapolation.without_gaps(rivals[0].fit.tree, space)
            rivals[0] = self.amended(rivals[0], fitter.fit(whole, 0))
        chosen = rivals[0]
        chosen.is_chosen = True
        if is_noisy and (pole := extrapolation.singularity(chosen.fit.tree, space)):
            at = pole.at - space.offsets[pole.column]
            checks.append(Check("pole", at, math.nan, False, variable=pole.column))
        self._describe(rivals, best, unmet)
        front = self._front(chosen)
        for finalist in {*front, *rivals} if self.archive.refits else ():
            until = max(deadline, time.perf_counter()) + PROFILE_SECONDS
            # Only the chosen formula gets profile intervals. A deadline of 0 keeps them linear.
            profiles = finalist is chosen and has_meaning
            finalist.uncertainty = uncertainty(finalist.fit, fitter, until if profiles else 0)
        return Selection(front, rivals, tuple(checks), verdict)

    def _by_evidence(self, is_noisy: bool) -> list[Finalist]:
        """Returns the acceptable finalists, the most probable first."""
        ranked = sorted(filter(self.is_acceptable, self.finalists), key=Finalist.merit)
        if not ranked:
            raise InputError("the loss is not finite for any formula that was found")
        if self.only_guesses:
            ranked = [f for f in ranked if f.guess and not f.typed] or ranked
        if self.is_given or not is_noisy:
            return ranked

        # Suspicion is dear to judge, so only those that are likely enough to be listed get it.
        least = math.inf
        for finalist in ranked:
            if (fit := finalist.fit).length < least - math.log(LEAST_ODDS):
                finalist.fit = fit._replace(length=fit.length + self._suspicion(fit))
                least = min(least, finalist.fit.length)
        best, *others = sorted(ranked, key=Finalist.merit)
        best = self.amended(best, unrounded(best.fit, self.fitter))
        return [self.amended(best, self._within_range(best.fit)), *others]

    def _suspicion(self, fit: Fit) -> float:
        """Returns the nats for faults that are too dear to look for during the search."""
        noise, tree, space = fit.residuals.noise, fit.tree, self.space
        has_outliers = fit.residuals.weighting.cutoff < math.inf
        is_exact = fit.error <= ALMOST_EXACT or (has_outliers and not noise.absolute)
        if is_exact and memorizes(self.fitter.problem(tree), fit.residuals.factors):
            return math.inf
        return TUNED.near_pole_cost if extrapolation.singularity(tree, space, noise.range) else 0.0

    def _within_range(self, fit: Fit) -> Fit:
        """Keeps a count or a share to its range, and a doubtful form to the readings' sign."""
        fitter, data = self.fitter, self.fitter.data
        limits, reach = fit.residuals.noise.range, extrapolation.NEAR
        if limits[0] < 0 and data.is_nonnegative and unmet_log_odds(fit, fitter) > 0:
            limits, reach = (0.0, math.inf), min(FARTHEST, NEXT_ROWS / data.count)
        around = extrapolation.values_around(fit.tree, self.space, reach)
        values = np.r_[fitter.values(fit.tree), around]
        return fitter.fit(extrapolation.within_limits(fit.tree, values, limits, self.space), 0)

    def _approximation(
        self, contest: Contest, ranked: list[Finalist]
    ) -> tuple[Finalist, float | None]:
        """Returns the formula that should predict best, with its squared error on new rows.

        That error sees only the large values. So it takes the first that the likelihood does not
        reject, or that predicts far better than the formula with the most evidence does.
        """
        # The leaders contend, and each later one that is smaller than all before it.
        contenders = ranked[:LEADERS]
        for finalist in ranked[LEADERS:]:
            if finalist.size < min(other.size for other in contenders) and not finalist.typed:
                contenders.append(finalist)
        # Only a law can vouch for a wave that is faster than most rows can follow.
        contenders = [f for f in contenders if not self.space.is_aliased(f.fit.tree, share=0.5)]
        searched = {f.fit.tree: f for f in contenders if f.fit.length < math.inf}
        best = ranked[0].fit
        worst = best.misfit + MISFIT_PER_ROW * best.residuals.rows + best.size
        found = approximations(contest, [finalist.fit for finalist in searched.values()])
        for rank, (tree, error) in enumerate(found):
            most_misfit = math.inf if error < contest.error - FAR_BETTER else worst
            if tree in searched:
                if searched[tree].fit.misfit < most_misfit:
                    return searched[tree], error
            elif rank < TRIED_PROJECTIONS and (simple := self.space.simplified(tree)):
                fit = self.fitter.fit(simple, 0)
                if fit.misfit < most_misfit and (projected := self.added(fit)):
                    return projected, error
        return ranked[0], None

    def _rivals(self, ranked: list[Finalist]) -> list[Finalist]:
        """Returns the likely functions. A guess stays among them, however unlikely it is."""
        rivals = distinct(ranked, self.fitter)
        for guess in self.fitted_guesses():
            if twin := next((r for r in rivals if r.fit.form == guess.fit.form), None):
                twin.guess = guess.guess
            elif guess.guess not in (rival.guess for rival in rivals):
                rivals.append(guess)
        return rivals

    def _describe(self, rivals: list[Finalist], best: Finalist, unmet: float) -> None:
        """Gives each rival a probability and a noise. `unmet` are log-odds against `best`."""
        judged = list(dict.fromkeys([best, *rivals]))  # the best counts, even if it is not listed
        temper = 1.0 if self.is_given else TUNED.evidence_temper
        shares = posterior([rival.fit.length for rival in judged], unmet, temper)
        for rival in rivals:
            rival.probability = shares[judged.index(rival)]
            rival.noise = self.fitter.noise(rival.fit, outliers=rival.is_chosen)
            rival.leverage = 0.0 if self.is_given else 1 / max(rival.fit.residuals.rows, 1)

    def _front(self, chosen: Finalist) -> list[Finalist]:
        """Returns finalists whose sizes rise and losses fall, but none that would hide this one."""
        is_exact = chosen.fit.error <= self.fitter.data.rounding
        smaller = [f for f in self.finalists if f.size < chosen.size and f.error > chosen.error]
        larger = [f for f in self.finalists if f.size > chosen.size and not is_exact]
        kept: list[Finalist] = []
        for finalist in sorted([*smaller, chosen, *larger], key=lambda f: (f.size, f.error)):
            if finalist.error < (kept[-1].error if kept else math.inf):
                kept.append(finalist)
        # A guess has a place too, unless the chosen formula has its size.
        by_size = {finalist.size: finalist for finalist in (*kept, *self.fitted_guesses(), chosen)}
        return [by_size[size] for size in sorted(by_size)]
