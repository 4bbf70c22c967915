"""Sentences on how far a formula can be trusted: its noise, its rivals and its χ²."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.io.grid import counted, places
from dimorph.model.model import Entry, Model, Rival, Score, r_squared
from dimorph.report.findings import Listing
from dimorph.report.wording import brief, listed, percent, r2_text

CLOSE = 0.1  # odds against the chosen formula, above which a rival is as good for all we know
SURPRISE = 0.005  # the chance of a χ² in either tail that is not believed


class Origin(NamedTuple):
    """Where the rows stand in the user's file."""

    unit: str  # "line" or "row"
    lines: NDArray[np.int64]


def on_the_noise(model: Model, origin: Origin | None, rest: Score | None) -> list[str]:
    """`rest` is the score without the outliers. Error bars are judged by χ² instead."""
    if not model.rivals:
        return []
    noise, is_stated = model.rivals[0].noise, "sigma" in model.training.source
    if not noise.outliers:
        is_news = noise.absolute and model.loss_name == "auto" and not is_stated
        return [f"Noise: {noise}."] if is_news else []
    if origin:
        where = places(origin.unit, origin.lines[noise.outliers])
    else:
        where = f"{places('row', noise.outliers)}, counted from 0"
    found = counted(len(noise.outliers), "outlier") if is_stated else f"Noise: {noise}"
    effect = ", which the fit leaves out" if model.loss_name == "auto" else ""
    lines = [f"{found} ({where}){effect}."]
    if rest:
        lines.append(f"On the other rows, R² {r2_text(rest.r2)} and RMS error {rest.rms:.4g}.")
    return lines


def on_the_verdict(model: Model) -> list[str]:
    """Whether it is a law, and what the checks of the residuals found."""
    lines = [check.finding for check in model.checks if check.finding]
    for pole in (check for check in model.checks if not (check.passed or check.finding)):
        where, names = "", model.training.variables
        if pole.variable is not None and pole.variable < len(names):
            where = f", at {names[pole.variable]} = {pole.statistic:.3g}"
        lines.append(f"The formula has a pole near the data{where}.")
    if model.checks and not lines:
        lines = [f"It passes the checks for {listed([check.name for check in model.checks])}."]
    if verdict := model.verdict:
        kind = "may be a law" if verdict.is_law else "is an approximation, and not a law"
        scores = map(r2_text, (verdict.r2, verdict.plane_r2, verdict.smooth_r2))
        beside = (
            "On rows left out its R² is {}, against {} for a plane and {} for a flexible model."
        )
        lines.insert(0, f"The formula {kind}. {beside.format(*scores)}")
    return lines


def doubt(model: Model) -> str | None:
    close = [r for r in model.rivals[1:] if r.probability >= CLOSE * model.rivals[0].probability]
    if not close:
        return None
    chosen, best = model.rivals[0], max(close, key=lambda rival: rival.probability)
    more = f" and {counted(len(close) - 1, 'other')}" if close[1:] else ""
    return (
        f"The data cannot tell this formula (probability {percent(chosen.probability)}) from "
        f"{best.template or brief(best.formula)} ({percent(best.probability)}){more}."
    )


def on_the_rivals(model: Model) -> list[str]:
    lines = [sentence] if (sentence := doubt(model)) else []
    if model.verdict and model.verdict.is_law and model.unmet >= CLOSE:
        lines.append(
            f"This formula has a probability of {percent(model.rivals[0].probability)}, and the "
            f"forms that the search did not meet have {percent(model.unmet)}."
        )
    several = len(model.options.get("guesses") or ()) > 1
    for rival in sorted((r for r in model.rivals if r.guess), key=lambda rival: rival.guess):
        name = f"guess {rival.guess}" if several else "guess"
        if rival is model.rivals[0]:
            lines.append(f"The chosen formula is your {name}, fitted.")
        else:
            error = "" if rival.rms is None else f"RMS error {rival.rms:.4g} and "
            lines.append(
                f"Your {name}, fitted, is {brief(rival.formula)}, with {error}"
                f"probability {percent(rival.probability)}."
            )
    return lines


def rivals_table(model: Model) -> Listing:
    spread = model.training.spread
    rows = [
        {
            "size": str(rival.formula.size),
            "probability": percent(rival.probability),
            "R²": "" if rival.rms is None else r2_text(r_squared(rival.rms, spread)),
            "formula": _described(rival),
        }
        for rival in model.rivals
    ]
    return Listing(rows, chosen=0)


def _described(rival: Rival) -> str:
    origin = rival.template or ("your guess" if rival.guess else "")
    return brief(rival.formula) + (f"  ({origin})" if origin else "")


def templates_table(model: Model) -> Listing:
    """Where several were compared: each one's probability, and the R² of its best formula."""
    rivals: dict[str, list[Rival]] = {}
    for rival in model.rivals:
        rivals.setdefault(rival.template, []).append(rival)
    rows = [
        {
            "probability": percent(sum(rival.probability for rival in fits)),
            "R²": r2_text(r_squared(fits[0].rms or 0.0, model.training.spread)),
            "template": template,
        }
        for template, fits in rivals.items()
        if template
    ]
    return Listing(rows, chosen=0)


def trust_json(model: Model, origin: Origin | None) -> dict[str, Any]:
    if not model.rivals:
        return {}
    noise = model.rivals[0].noise
    sizes = {key: getattr(noise, key) for key in ("kind", "absolute", "relative", "shared")}
    outliers = origin.lines[noise.outliers].tolist() if origin else noise.outliers
    return {
        "noise": {"text": str(noise), **sizes, "outliers": outliers},
        "doubt": doubt(model),
        "verdict": model.verdict,
        "unmet": model.unmet,
        "checks": model.checks,
        "rivals": [
            {"formula": str(r.formula), "size": r.formula.size, "probability": r.probability}
            | {"rms": r.rms, "guess": r.guess or None, "template": r.template or None}
            for r in model.rivals
        ],
    }


def degrees_of_freedom(model: Model, entry: Entry) -> int:
    """A rounded constant has a standard error, but was not fitted."""
    return model.training.rows - (entry.fitted or 0)


class ErrorBars(NamedTuple):
    unit: float  # the RMS error at which χ² is 1
    kept: float  # the chosen formula's χ² without the outliers

    @classmethod
    def of(cls, errors: NDArray, weights: NDArray, outliers: Sequence[int]) -> ErrorBars:
        """The weights are 1/σ²."""
        terms = np.delete(errors * np.sqrt(weights), list(outliers))
        return cls(float(weights.sum()) ** -0.5, float(terms @ terms))

    def chi2(self, entry: Entry) -> float:
        return (entry.rms / self.unit) * (entry.rms / self.unit)

    def verdict(self, model: Model) -> str:
        freedom = degrees_of_freedom(model, model.entry())
        text = f"χ² {self.chi2(model.entry()):.5g} for {counted(freedom, 'degree')} of freedom"
        if lost := len(model.rivals[0].noise.outliers):
            text += f", or {self.kept:.5g} for {freedom - lost:,} without the outliers"
        return f"{text}: {_believable(self.kept, freedom - lost)}."


def _believable(chi2: float, freedom: int) -> str:
    from scipy.special import chdtrc

    if freedom < 1:
        return "too few to judge the error bars"
    chance, ratio = chdtrc(freedom, chi2), float(f"{(chi2 / freedom) ** 0.5:.2g}")
    scatter = f"the scatter is {ratio:g} times the error bars"
    if chance < SURPRISE:
        return (
            f"too high to believe, as {scatter}. Either they and the standard errors are too "
            "small, or the formula misses something"
        )
    if chance > 1 - SURPRISE:
        return f"too low to believe, as {scatter}. They and the standard errors are too large"
    return "believable, as the scatter agrees with the error bars"
