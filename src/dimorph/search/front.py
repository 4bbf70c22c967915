"""The best formula of each size that a search has met."""

from __future__ import annotations

import math
import time

from dimorph.search.fitting import Fit, Fitter
from dimorph.search.polish import neighbours, round_constants


class Front:
    def __init__(self, fitter: Fitter, max_size: int, refits: bool) -> None:
        """Without `refits`, as in the paper, a formula keeps the constants that it evolved."""
        self.fitter, self.max_size, self.refits = fitter, max_size, refits
        self.fits: dict[int, Fit] = {}

    @property
    def best(self) -> Fit:
        return min(self.fits.values(), key=lambda fit: (fit.length, fit.size))

    def copy(self) -> Front:
        front = Front(self.fitter, self.max_size, self.refits)
        front.fits = dict(self.fits)
        return front

    def offer(self, fit: Fit) -> None:
        held = self.fits.get(fit.size)
        if fit.size <= self.max_size and fit.length < (held.length if held else math.inf):
            self.fits[fit.size] = fit

    def error_at(self, size: int) -> float:
        """The least error of this size or less."""
        return min((f.error for f in self.fits.values() if f.size <= size), default=math.inf)

    def polish(self, fit: Fit, deadline: float = math.inf) -> Fit:
        """Takes the best simplifying step for as long as one pays, or the formula is too large."""
        for _ in range(fit.size if self.refits else 0):
            best = None
            for trial in neighbours(fit, self.fitter):
                self.offer(trial)
                if fit.size <= self.max_size or trial.size < fit.size:
                    best = trial if best is None or trial.length < best.length else best
                if time.perf_counter() > deadline:
                    return fit
            if best is None:
                break
            best = round_constants(best, self.fitter)
            self.offer(best)
            if fit.size <= self.max_size and not best.length < fit.length - 0.01:
                break
            fit = best
        return fit
