"""What is said about the fit of a table or a basis.

Its facts are gathered once, as `--json` has them, and the tables show some of their keys.
"""

from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from dimorph.formula.text import quoted
from dimorph.model.model import Model, r_squared
from dimorph.model.saved import with_arguments
from dimorph.report import constants
from dimorph.report.assessment import Assessment
from dimorph.report.findings import Block, Equations, Exports, Findings, Listing, Plots, Sections
from dimorph.report.methods import methods
from dimorph.report.sentences import chi2_verdict, doubt, verdict
from dimorph.report.wording import loss_in_words, range_ends

Facts = dict[str, Any]

_HEADINGS = {  # in the order of the columns, of which a table has those that its facts fill
    "size": "size",
    "probability": "probability",
    "loss": "loss",
    "unseen_loss": "unseen loss",
    "r2": "R²",
    "chi2": "χ²",
    "test_r2": "test R²",
    "guess": "your guess",
    "template": "template",
    "formula": "formula",
}


def table_findings(fit: Assessment) -> Findings:
    """Gathers what a terminal, a page and --json say about a fit."""
    model = fit.model
    target = quoted(model.training.target)
    sides = {target: model.formula()}
    named = {}
    if filling := model.entry().filling:
        sides |= constants.with_left_sides(filling.parts)
        named[target] = constants.in_names(model)
    estimated = [*constants.fitted_constants(model), *fit.derived]
    front = _front_table(fit) if model.was_searched else None
    return Findings(
        title=f"A formula for {model.training.target}",
        front=_templates_table(model) or front,
        summary=[Equations(sides, named), constants.constants_table(estimated), *verdict(fit)],
        details=partial(_details, fit, front),
        to_json=partial(_facts, fit),
        estimates=estimated,
    )


def front_facts(fit: Assessment) -> list[Facts]:
    """Returns the facts of each formula of the front."""
    model = fit.model
    rows = []
    for index, entry in enumerate(model.front):
        facts = _picked(entry, "formula", "size", "loss", "unseen_loss", "squared_error", "rms")
        facts["r2"] = model.r2(entry)
        if model.training.groups:
            facts["form"] = entry.formula.form
        if fit.precisions:
            facts["chi2"], facts["degrees_of_freedom"] = fit.chi2(entry)
        if fit.test:
            rms, facts["test_r2"] = fit.test[index]
            facts["test_squared_error"] = rms * rms
            if model.is_squared:
                facts["test_loss"] = rms * rms
        rows.append(facts | {"constants": constants.constants_json(entry.parameters)})
    return rows


def _rival_facts(model: Model) -> list[Facts]:
    """Returns the facts of each rival."""
    return [
        _picked(rival, "formula", "size", "probability", "rms")
        | {"r2": r_squared(rival.rms or 0.0, model.training.spread)}
        | {"guess": rival.guess or None, "template": rival.template or None}
        for rival in model.rivals
    ]


def _facts(fit: Assessment) -> Facts:
    """Returns all that --json prints."""
    model = fit.model
    entry = model.entry()
    front = front_facts(fit)
    facts = front[model.chosen] | _picked(model.training, "target", "variables", "groups", "rows")
    facts |= _picked(model, "loss_name", "verdict", "unmet", "checks")
    if filling := entry.filling:
        facts |= _picked(filling, "confounded", "at_bounds") | {
            "template": model.options.get("template"),
            "named_form": filling.form,
            "parts": with_arguments({name: part.form for name, part in filling.parts.items()}),
            "correlations": constants.correlations(entry),
        }
    noise = {"text": str(model.noise), **vars(model.noise)}
    if fit.origin:
        # Outliers are then given by their lines in the file.
        noise["outliers"] = fit.origin[1][model.noise.outliers]
    return facts | {
        "unseen_rows": model.run.unseen_rows,
        "test_rows": fit.test_rows,
        "noise": noise,
        "chi2_verdict": chi2_verdict(fit),
        "doubt": doubt(model),
        "rivals": _rival_facts(model),
        "law": entry.law,
        "derived": constants.constants_json(fit.derived),
        "methods": methods(model),
        **search_json(model, fit.notes),
        "front": front,
    }


def search_json(model: Model, notes: Sequence[str]) -> Facts:
    """Returns the facts of the run."""
    run = _picked(model.run, "evaluations", "seconds", "stop")
    return {"seed": model.options["seed"], **run, "notes": notes}


def _picked(record: Any, *keys: str) -> Facts:
    """Returns these attributes by their names."""
    return {key: getattr(record, key) for key in keys}


def _front_table(fit: Assessment) -> Listing:
    """Tabulates the front. A loss that no double can hold is squared as a decimal."""
    model = fit.model
    rows = front_facts(fit)
    for row, entry in zip(rows, model.front, strict=True):
        if model.is_squared and not entry.has_square:
            row["loss"] = Decimal(entry.rms) ** 2
    headings = _HEADINGS
    if model.loss_name == "worst":
        headings = _HEADINGS | {"loss": "worst error", "unseen_loss": "unseen worst error"}
    return Listing.of(rows, headings, model.chosen)


def _templates_table(model: Model) -> Listing | None:
    """Tabulates any templates that were compared, with the R² of each one's best formula."""
    # A template's row is that of its first rival, with the probabilities of all its rivals summed.
    # Rivals that have no template stand under None.
    best: dict[str, Facts] = {}
    for rival in _rival_facts(model):
        row = best.setdefault(rival["template"], rival | {"probability": 0.0})
        row["probability"] += rival["probability"]
    headings = {key: _HEADINGS[key] for key in ("probability", "r2", "template")}
    return Listing.of([*best.values()], headings, 0) if any(best) else None


def _details(fit: Assessment, front: Listing | None) -> Sections:
    """Returns the sections that only a page has."""
    from dimorph.report.table_plots import FitFigures

    model = fit.model
    formula = model.formula()
    sections = FitFigures(model, fit.dots).sections() if fit.dots else {}
    sections["Methods"] = [methods(model)]
    if model.rivals[1:]:
        remark = "The probabilities weigh fit against simplicity, among the formulas found."
        sections["Rivals"] = [remark, Listing.of(_rival_facts(model), _HEADINGS, 0)]
    if front:
        sections["The front"] = front_section(model, front)
    sections["Exports"] = [Exports(formula.export, arguments=formula.arguments)]
    sections["Data"] = data_section([model], fit.notes)
    return sections


def front_section(model: Model, front: Listing) -> list[Block]:
    """Returns the figure and the table of the front."""
    from dimorph.report.table_plots import of_the_front

    remark = f"The best formula of each size. The loss is {loss_in_words(model.loss_name)}."
    is_in_range = not model.is_squared or model.front[0].has_square
    return [remark, Plots([of_the_front(model)] if is_in_range else []), front]


def data_section(models: Sequence[Model], notes: Sequence[str]) -> list[Block]:
    """Returns the ranges of the variables, which the models have in common, and the notes."""
    used = {name for model in models for name in model.formula().used_variables}
    training = models[0].training
    ranges = []
    for name, ends in zip(training.variables, training.ranges, strict=True):
        low, high = range_ends(*ends)
        is_used = "yes" if name in used else "no"
        ranges.append({"variable": name, "from": low, "to": high, "used": is_used})
    remark = "Away from the data, which lie in these ranges, a formula is an extrapolation."
    return [remark, Listing(ranges), *notes]
