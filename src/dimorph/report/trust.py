"""Sentences on how far a formula can be trusted: its errors, its noise, its χ² and its rivals."""

from collections.abc import Iterator

from dimorph.io.grid import counted, places
from dimorph.model.model import Model
from dimorph.report.assessment import Assessment
from dimorph.report.wording import brief, listed, loss_in_words, percent, r2_text

CLOSE = 0.1  # odds against the chosen formula, above which a rival is as good for all we know
SURPRISE = 0.005  # the chance of a χ² in either tail that is not believed


def _scores(rms: float, r2: float) -> str:
    """Words the two scores of a formula."""
    return f"R² {r2_text(r2)} and RMS error {rms:.4g}"


def on_the_errors(model: Model) -> Iterator[str]:
    """Yields sentences on the error, on all rows and on those that the search did not see."""
    entry = model.entry()
    rows = counted(model.training.rows, "row")
    yield f"Size {entry.size}; {_scores(entry.rms, model.r2(entry))} on {rows}."
    if model.training.source.get("censored"):
        yield "Both count each limit as if it were a value, so they say little."
    loss = entry.loss
    unseen = entry.unseen_loss
    there = f"on the {model.run.unseen_rows:,} of them that the search did not see"
    if tolerance := model.options.get("tolerance"):
        within = "within" if loss <= tolerance else "which is not within"
        yield f"Its worst error is {loss:.3g}, {within} the tolerance of {tolerance:g}."
        if unseen is None:
            yield "The table is too short to check the error between its rows."
        else:
            yield f"Between the rows it is {unseen:.3g}, {there}."
    elif not model.is_squared:
        more = "" if unseen is None else f", and {unseen:.4g} {there}"
        yield f"The loss, {loss_in_words(model.loss_name)}, is {loss:.4g} on these rows{more}."
    elif unseen is not None and entry.has_square:
        yield f"RMS error {unseen**0.5:.4g} {there}."


def on_the_test(fit: Assessment) -> Iterator[str]:
    """Yields sentences on any test rows."""
    if fit.test_rows:
        yield f"{_scores(*fit.test[fit.model.chosen])} on {counted(fit.test_rows, 'test row')}."
    if fit.untested:
        rows = counted(fit.untested, "test row")
        yield f"The test leaves out {rows}, in groups that the fit did not see."


def on_the_noise(fit: Assessment) -> Iterator[str]:
    """Yields sentences on the noise and the outliers. Error bars are judged by χ² instead."""
    noise = fit.model.noise
    is_inferred = fit.model.loss_name == "auto"
    is_stated = "sigma" in fit.model.training.source
    if noise.outliers:
        where = f"{places('row', noise.outliers)}, counted from 0"
        if fit.origin:
            unit, lines = fit.origin
            where = places(unit, lines[noise.outliers])
        found = counted(len(noise.outliers), "outlier") if is_stated else f"Noise: {noise}"
        yield f"{found} ({where}){', which the fit leaves out' if is_inferred else ''}."
    elif noise.absolute and is_inferred and not is_stated:
        yield f"Noise: {noise}."
    if fit.inliers:
        yield f"On the other rows, {_scores(*fit.inliers)}."


def chi2_verdict(fit: Assessment) -> str | None:
    """Says whether the scatter agrees with the error bars, if there are any."""
    if not fit.precisions:
        return None
    chi2, freedom = fit.chi2(fit.model.entry())
    text = f"χ² {chi2:.5g} for {counted(freedom, 'degree')} of freedom"
    if fit.inliers:
        chi2 = fit.precisions[1] * fit.inliers.rms * fit.inliers.rms
        freedom -= len(fit.model.noise.outliers)
        text += f", or {chi2:.5g} for {freedom:,} without the outliers"
    return f"{text}: {_believable(chi2, freedom)}."


def _believable(chi2: float, freedom: int) -> str:
    """Judges χ² by the upper tail of its distribution."""
    from scipy.special import chdtrc

    if freedom < 1:
        return "too few to judge the error bars"
    chance = chdtrc(freedom, chi2)
    ratio = float(f"{(chi2 / freedom) ** 0.5:.2g}")
    scatter = f"the scatter is {ratio:g} times the error bars"
    if chance < SURPRISE:
        return (
            f"too high to believe, as {scatter}. Either they and the standard errors are too "
            "small, or the formula misses something"
        )
    if chance > 1 - SURPRISE:
        return f"too low to believe, as {scatter}. They and the standard errors are too large"
    return "believable, as the scatter agrees with the error bars"


def on_the_verdict(model: Model) -> Iterator[str]:
    """Yields sentences on whether it is a law, and on what the checks of the residuals found."""
    if verdict := model.verdict:
        if verdict.is_law:
            kind = "may be a law"
        elif model.was_searched:
            kind = "is an approximation, and not a law"
        else:
            kind = "does no better than its plain rivals"
        yield (
            f"The formula {kind}. On rows left out its R² is {r2_text(verdict.r2)}, against "
            f"{r2_text(verdict.plane_r2)} for a plane and {r2_text(verdict.smooth_r2)} for a "
            "flexible model."
        )
    failed = [check for check in model.checks if not check.passed]
    if model.checks and not failed:
        yield f"It passes the checks for {listed([check.name for check in model.checks])}."
    for check in failed:
        names = model.training.variables
        where = ""
        if check.variable is not None and check.variable < len(names):
            where = f", at {names[check.variable]} = {check.statistic:.3g}"
        yield check.finding or f"The formula has a pole near the data{where}."


def doubt(model: Model) -> str | None:
    """Names the best of the rivals that the data cannot tell from the chosen formula."""
    close = [r for r in model.rivals[1:] if r.probability >= CLOSE * model.rivals[0].probability]
    if not close:
        return None
    chosen = model.rivals[0]
    best = max(close, key=lambda rival: rival.probability)
    more = f" and {counted(len(close) - 1, 'other')}" if close[1:] else ""
    return (
        f"The data cannot tell this formula (probability {percent(chosen.probability)}) from "
        f"{best.template or brief(best.formula)} ({percent(best.probability)}){more}."
    )


def on_the_rivals(model: Model) -> Iterator[str]:
    """Yields sentences on the forms that the search did not meet, and on the user's guesses."""
    if model.verdict and model.verdict.is_law and model.unmet >= CLOSE:
        yield (
            f"This formula has a probability of {percent(model.rivals[0].probability)}, and the "
            f"forms that the search did not meet have {percent(model.unmet)}."
        )
    several = len(model.options.get("guesses") or ()) > 1
    for rival in sorted((r for r in model.rivals if r.guess), key=lambda rival: rival.guess):
        name = f"guess {rival.guess}" if several else "guess"
        if rival is model.rivals[0]:
            yield f"The chosen formula is your {name}, fitted."
        else:
            error = "" if rival.rms is None else f"RMS error {rival.rms:.4g} and "
            yield (
                f"Your {name}, fitted, is {brief(rival.formula)}, with {error}"
                f"probability {percent(rival.probability)}."
            )
