"""What is said about the fit of a table or a basis."""

import math
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from dimorph.formula.text import expression, quoted
from dimorph.formula.tidy import tidied
from dimorph.io.grid import counted
from dimorph.model.model import Constant, Entry, Model
from dimorph.report import constants, estimates, trust
from dimorph.report.assessment import Assessment
from dimorph.report.findings import (
    Block,
    Equations,
    Exports,
    Findings,
    Listing,
    Plots,
    Sections,
    Sentences,
)
from dimorph.report.methods import methods, on_the_readings, template_of
from dimorph.report.wording import brief, loss_in_words, r2_text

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


def table_findings(fit: Assessment) -> Findings:
    model, entry = fit.model, fit.model.entry()
    sides = {quoted(model.training.target): entry.formula}
    sides |= constants.with_left_sides(entry.filling.parts if entry.filling else {})
    estimated = [*constants.fitted_constants(model), *fit.derived]
    named, front = constants.in_names(entry), None
    if model.was_searched and model.training.variables:
        front = Listing([_figures(fit, index) for index in range(len(model.front))], model.chosen)
    compared = trust.templates_table(model)
    return Findings(
        title=f"A formula for {model.training.target}",
        front=compared if compared.rows else front,
        summary=[
            Equations(sides, dict.fromkeys([*sides][:1], named) if named else {}),
            estimates.listing(estimated),
            Sentences(verdict(fit)),
        ],
        details=partial(_details, fit, front, estimated),
        to_json=partial(_to_json, fit),
        estimates=estimated,
    )


def _figures(fit: Assessment, index: int) -> dict[str, str]:
    """One row of the front, by its headings."""
    model, entry = fit.model, fit.model.front[index]
    loss = "worst error" if model.loss_name == "worst" else "loss"
    figures = {"size": str(entry.size), loss: f"{entry.loss:.4g}"}
    if model.is_squared and not entry.has_square:
        figures[loss] = f"{Decimal(entry.rms) ** 2:.4g}"
    if model.run.unseen_rows:
        figures[f"unseen {loss}"] = "" if entry.unseen_loss is None else f"{entry.unseen_loss:.4g}"
    figures["R²"] = r2_text(model.r2(entry))
    if fit.error_bars:
        figures["χ²"] = f"{fit.error_bars.chi2(entry):.5g}"
    if fit.test:
        figures["test R²"] = r2_text(fit.test[index].r2)
    return figures | {"formula": _without_definitions(entry)}


def _without_definitions(entry: Entry) -> str:
    """Those of the user's operators stand once, with the chosen formula."""
    form = entry.formula.form
    return brief(entry.formula).replace(str(form), expression(tidied(form.tree), form.variables), 1)


def verdict(fit: Assessment) -> list[str]:
    """Sentences on the chosen formula and on the search."""
    model = fit.model
    lines = _on_the_errors(model) + trust.on_the_noise(model, fit.origin, fit.without_outliers)
    lines += on_the_readings(model)
    if fit.error_bars:
        lines.append(fit.error_bars.verdict(model))
    if fit.test_rows:
        rms, r2 = fit.test[model.chosen]
        rows = counted(fit.test_rows, "test row")
        lines.append(f"R² {r2_text(r2)} and RMS error {rms:.4g} on {rows}.")
    if fit.untested:
        rows = counted(fit.untested, "test row")
        lines.append(f"The test leaves out {rows}, in groups that the fit did not see.")
    lines += constants.on_the_constants(model)
    lines += trust.on_the_verdict(model) + trust.on_the_rivals(model)
    return [*lines, *_on_what_was_known(model), on_the_search(model)]


def _on_the_errors(model: Model) -> list[str]:
    entry = model.entry()
    lines = [
        f"Size {entry.size}; R² {r2_text(model.r2(entry))} and RMS error "
        f"{entry.rms:.4g} on {counted(model.training.rows, 'row')}."
    ]
    if model.training.source.get("censored"):
        lines.append("Both count each limit as if it were a value, so they say little.")
    unseen = f"on the {model.run.unseen_rows:,} of them that the search did not see"
    if tolerance := model.options.get("tolerance"):
        within = "within" if entry.loss <= tolerance else "which is not within"
        lines.append(
            f"Its worst error is {entry.loss:.3g}, {within} the tolerance of {tolerance:g}."
        )
        lines.append(
            "The table is too short to check the error between its rows."
            if entry.unseen_loss is None
            else f"Between the rows it is {entry.unseen_loss:.3g}, {unseen}."
        )
    elif not model.is_squared:
        more = "" if entry.unseen_loss is None else f", and {entry.unseen_loss:.4g} {unseen}"
        lines.append(
            f"The loss, {loss_in_words(model.loss_name)}, is {entry.loss:.4g} on these rows{more}."
        )
    elif entry.unseen_loss is not None and entry.has_square:
        lines.append(f"RMS error {math.sqrt(entry.unseen_loss):.4g} {unseen}.")
    return lines


def _on_what_was_known(model: Model) -> list[str]:
    training, lines = model.training, []
    if (template := template_of(model)) and not model.entry().law:
        lines.append(f"The template is {template}.")
    if training.units:
        columns = zip((*training.variables, training.target), training.units, strict=True)
        said = (f"{name} in {unit}" if unit else f"{name} has none" for name, unit in columns)
        lines.append(f"Units: {'; '.join(said)}.")
    if constraints := model.options.get("constraints"):
        subject = "Every formula of the front" if model.was_searched else "The fit"
        lines.append(f"{subject} obeys: {'; '.join(constraints)}.")
    return lines


def on_the_search(model: Model) -> str:
    run, seed = model.run, model.options["seed"]
    if not (model.was_searched and model.training.variables):
        return f"The fit took {run.seconds:.1f} s with seed {seed}."
    return (
        f"The search tried {counted(run.evaluations, 'formula')} in {run.seconds:.1f} s with "
        f"seed {seed}, until {_STOPS.get(run.stop, run.stop)}."
    )


def _details(fit: Assessment, front: Listing | None, estimated: list[Constant]) -> Sections:
    from dimorph.report.table_plots import fit_sections

    model, formula = fit.model, fit.model.entry().formula
    sections: Sections = {**fit_sections(model, fit.dots)} if fit.dots else {}
    sections["Methods"] = [Sentences([methods(model)])]
    if model.rivals[1:]:
        remark = (
            "The probabilities weigh fit against simplicity, among the formulas that were found."
        )
        sections["Rivals"] = [Sentences([remark]), trust.rivals_table(model)]
    if front:
        sections["The front"] = front_section(model, front)
    sections["Exports"] = [Exports(formula.export, arguments=formula.arguments)]
    sections["The table of constants"] = estimates.section(estimated)
    return sections | {"Data": data_section([model], fit.notes)}


def front_section(model: Model, front: Listing) -> list[Block]:
    from dimorph.report.table_plots import of_the_front

    remark = f"The best formula of each size. The loss is {loss_in_words(model.loss_name)}."
    is_in_range = not model.is_squared or model.front[0].has_square
    return [Sentences([remark]), Plots([of_the_front(model)] if is_in_range else []), front]


def data_section(models: Sequence[Model], notes: Sequence[str]) -> list[Block]:
    """The models have the same variables."""
    used = {name for model in models for name in model.entry().formula.used_variables}
    training = models[0].training
    ranges = [
        {"variable": name, "from": f"{low:.6g}", "to": f"{high:.6g}"}
        | {"used": "yes" if name in used else "no"}
        for name, (low, high) in zip(training.variables, training.ranges, strict=True)
    ]
    remark = "Away from the data, which lie in these ranges, a formula is an extrapolation."
    return [Sentences([remark]), Listing(ranges), Sentences(notes)]


def _to_json(fit: Assessment) -> dict[str, Any]:
    model, training = fit.model, fit.model.training
    front = [_entry_json(fit, index) for index in range(len(model.front))]
    facts = front[model.chosen] | {"target": training.target, "variables": training.variables}
    if training.groups:
        facts["groups"] = training.groups
    facts |= constants.template_json(model)
    facts |= {"rows": training.rows, "unseen_rows": model.run.unseen_rows}
    if fit.test:
        facts["test_rows"] = fit.test_rows
    facts |= {"loss_name": model.loss_name, **trust.trust_json(model, fit.origin)}
    if fit.error_bars:
        facts["chi2_verdict"] = fit.error_bars.verdict(model)
    facts |= {"law": model.entry().law, "derived": constants.constants_json(fit.derived)}
    facts["methods"] = methods(model)
    return facts | search_json(model, fit.notes) | {"front": front}


def search_json(model: Model, notes: Sequence[str]) -> dict[str, Any]:
    run = model.run
    figures = {"evaluations": run.evaluations, "seconds": run.seconds, "stop": run.stop}
    return {"seed": model.options["seed"], **figures, "notes": notes}


def _entry_json(fit: Assessment, index: int) -> dict[str, Any]:
    model, entry = fit.model, fit.model.front[index]
    facts: dict[str, Any] = {"formula": entry.formula, "size": entry.size}
    if model.training.groups:
        facts["form"] = entry.formula.form
    facts |= {"loss": entry.loss, "r2": model.r2(entry), "unseen_loss": entry.unseen_loss}
    facts |= {"squared_error": entry.squared_error, "rms": entry.rms}
    if fit.error_bars:
        facts["chi2"] = fit.error_bars.chi2(entry)
        facts["degrees_of_freedom"] = trust.degrees_of_freedom(model, entry)
    if fit.test:
        rms, facts["test_r2"] = fit.test[index]
        facts["test_squared_error"] = rms * rms
        if model.is_squared:
            facts["test_loss"] = rms * rms
    return facts | {"constants": constants.constants_json(entry.parameters)}
