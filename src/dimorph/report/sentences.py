"""The sentences under a formula: on its errors, its noise, its constants and its rivals."""

from collections.abc import Iterator
from itertools import combinations

from dimorph.formula.text import quoted
from dimorph.io.grid import counted, places
from dimorph.model.model import Model
from dimorph.options import Options
from dimorph.report.assessment import Assessment
from dimorph.report.constants import correlations, in_names
from dimorph.report.methods import on_the_readings, template_of
from dimorph.report.wording import brief, listed, loss_in_words, percent, r2_text
from dimorph.settings import resolve_settings

CLOSE = 0.1  # odds against the chosen formula, above which a rival is as good for all we know
SURPRISE = 0.005  # the chance of a χ² in either tail that is not believed
MOST_CORRELATIONS = 10
LEAST_CORRELATION = 0.1  # that is named
_STOPS = {
    "exact": "the fit is exact",
    "constant": "it was clear that no input varies",
    "units": "the units left nothing to search",
    "evaluations": "the evaluations were spent",
    "time": "the time was up",
    "nearly": "it fitted all but a few rows exactly",
    "settled": "the answer had settled",
    "digits": "the fit was exact to the table's digits",
    "interrupt": "it was interrupted",
    "running": "this checkpoint was saved",
}


def verdict(fit: Assessment) -> list[str]:
    """Returns the sentences on the chosen formula and on the search."""
    model = fit.model
    lines = [
        *_on_the_errors(model),
        *_on_the_noise(fit),
        *on_the_readings(model),
        chi2_verdict(fit),
        *_on_the_test(fit),
        *_on_the_constants(model),
        *_on_the_groups(model),
        *_on_the_verdict(model),
        doubt(model),
        *_on_the_rivals(model),
        *_on_what_was_known(model),
        on_the_search(model),
    ]
    return [*filter(None, lines)]


def _scores(rms: float, r2: float) -> str:
    """Words the two scores of a formula."""
    return f"R² {r2_text(r2)} and RMS error {rms:.4g}"


def _on_the_errors(model: Model) -> Iterator[str]:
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


def _on_the_test(fit: Assessment) -> Iterator[str]:
    """Yields sentences on any test rows."""
    if fit.test_rows:
        yield f"{_scores(*fit.test[fit.model.chosen])} on {counted(fit.test_rows, 'test row')}."
    if fit.untested:
        rows = counted(fit.untested, "test row")
        yield f"The test leaves out {rows}, in groups that the fit did not see."


def _on_the_noise(fit: Assessment) -> Iterator[str]:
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
        # The verdict goes by the other rows: χ² = rms² · Σ 1/σ² over those.
        chi2 = fit.precisions[1] * fit.inliers.rms * fit.inliers.rms
        freedom -= len(fit.model.noise.outliers)
        text += f", or {chi2:.5g} for {freedom:,} without the outliers"
    return f"{text}: {_believable(chi2, freedom)}."


def _believable(chi2: float, freedom: int) -> str:
    """Judges χ² by the upper tail of its distribution."""
    from scipy.special import chdtrc

    if freedom < 1:
        return "too few to judge the error bars"
    chance = chdtrc(freedom, chi2)  # of a χ² at least this large
    # The root of the reduced χ², to two digits, is the scatter in units of the error bars.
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


def _on_the_verdict(model: Model) -> Iterator[str]:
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
    # The first rival is the chosen formula itself.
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


def _on_the_rivals(model: Model) -> Iterator[str]:
    """Yields sentences on the forms that the search did not meet, and on the user's guesses."""
    if model.verdict and model.verdict.is_law and model.unmet >= CLOSE:
        yield (
            f"This formula has a probability of {percent(model.rivals[0].probability)}, and the "
            f"forms that the search did not meet have {percent(model.unmet)}."
        )
    # A rival's `guess` counts the user's guesses from 1, and is 0 for any other formula.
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


def _on_the_constants(model: Model) -> Iterator[str]:
    """Yields sentences on the form, on the bounds that act and on what the data cannot fix."""
    entry = model.entry()
    form = in_names(model)
    if entry.law:
        yield f"Its form has a name. {entry.law}: {form}."
    elif model.was_searched and form.used_variables != entry.formula.form.used_variables:
        yield f"In the names of the table it is {brief(form)}."
    filling = entry.filling
    if not filling:
        return
    for name in filling.at_bounds:
        yield f"The bound on {name} acts: without it, the fit would take {name} beyond it."
    yield from _on_correlations(correlations(entry), lost=set().union(*filling.confounded))
    for together in filling.confounded:
        subject = listed([*map(quoted, together)])
        if len(together) == 1:
            yield f"The data do not determine {subject}."
        else:
            yield (
                f"The data cannot tell {subject} apart, since a change in one makes up for "
                "another. Write a number for one, or merge them."
            )


def _on_correlations(matrix: dict[str, dict[str, float]], lost: set[str]) -> Iterator[str]:
    """Yields a sentence on the strongest correlations, but for constants that are `lost`."""
    pairs = combinations([name for name in matrix if name not in lost], 2)
    strongest = sorted(((matrix[a][b], a, b) for a, b in pairs), key=lambda item: -abs(item[0]))
    # Near ±1, four decimals show how near.
    texts = [
        f"{r:.{4 if abs(r) > 0.99 else 2}f} for {quoted(a)} and {quoted(b)}"
        for r, a, b in strongest
        if abs(r) >= LEAST_CORRELATION
    ]
    if texts:
        heading = "The strongest correlations" if texts[MOST_CORRELATIONS:] else "Correlations"
        yield f"{heading}: {'; '.join(texts[:MOST_CORRELATIONS])}."


def _on_the_groups(model: Model) -> Iterator[str]:
    """Yields sentences on which constants differ by which columns."""
    formula = model.formula()
    for groups, names in formula.by_partition.items():
        every = "both" if len(groups.labels) == 2 else f"all {len(groups.labels):,}"
        subject = listed([*map(quoted, names)])
        verb = "differ" if len(names) > 1 else "differs"
        yield f"One form fits {every} groups; {subject} {verb} by {listed(groups.columns)}."
    if idle := [column for column in model.training.groups if column not in formula.label_columns]:
        # The paper's presets are known by having no links.
        is_preset = not resolve_settings(Options.from_json(model.options).settings).links
        said = "A preset makes no use of" if is_preset else "No constant depends on"
        yield f"{said} {listed(idle, 'or')}."


def _on_what_was_known(model: Model) -> Iterator[str]:
    """Yields sentences on the template, the units and the constraints."""
    training = model.training
    if (template := template_of(model)) and not model.entry().law:
        yield f"The template is {template}."
    if training.units:
        columns = zip((*training.variables, training.target), training.units, strict=True)
        said = (f"{name} in {unit}" if unit else f"{name} has none" for name, unit in columns)
        yield f"Units: {'; '.join(said)}."
    if constraints := model.options.get("constraints"):
        subject = "Every formula of the front" if model.was_searched else "The fit"
        yield f"{subject} obeys: {'; '.join(constraints)}."


def on_the_search(model: Model) -> str:
    """Says how long the search took, and why it stopped."""
    run = model.run
    seed = model.options["seed"]
    if not model.was_searched:
        return f"The fit took {run.seconds:.1f} s with seed {seed}."
    return (
        f"The search tried {counted(run.evaluations, 'formula')} in {run.seconds:.1f} s with "
        f"seed {seed}, until {_STOPS.get(run.stop, run.stop)}."
    )
