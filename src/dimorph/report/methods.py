"""A paragraph of methods, which says what was done in the words of a paper."""

from importlib.metadata import version

from dimorph.io.grid import counted
from dimorph.model.model import Model
from dimorph.model.result import Result
from dimorph.report.wording import listed, loss_in_words


def methods(model: Model) -> str:
    training, entry = model.training, model.entry()
    inputs = [*entry.formula.used_variables, *entry.formula.label_columns]
    against = f" against {listed(inputs)}" if inputs else ""
    sentences = [
        f"We fitted {counted(training.rows, 'reading')} of {training.target}{against} with "
        f"{_program(model)}.",
        _on_the_form(model),
        _on_the_fit(model),
    ]
    sentences += on_the_readings(model)
    if columns := entry.formula.label_columns:
        names = [*dict.fromkeys(c.name for c in entry.parameters if c.group is not None)]
        sentences.append(f"We let {listed(names)} differ by {listed(columns)}.")
    if limits := model.options.get("constraints"):
        sentences.append(f"The fit was subject to {listed(limits)}.")
    sentences.append("Standard errors come from the Jacobian at the optimum.")
    if any(c.low < c.high for c in entry.parameters):
        sentences.append("The 95% intervals are those of the profile likelihood.")
    if model.was_searched:
        sentences.append("The errors take the form of the formula as given.")
    return " ".join(sentences)


def system_methods(result: Result) -> str:
    system, model = result.system, result.models[0]
    assert system
    template = result.options.get("template")
    form = f"The template was {template}. " if template else ""
    if system.parts or not template:
        form += "What was not given was found by symbolic regression, and chosen by its evidence. "
    return (
        f"We fitted differential equations to {counted(model.training.rows, 'row')} in "
        f"{counted(system.run_starts, 'run')} with {_program(model)}. {form}The constants were "
        "estimated by maximum likelihood, with an extended Kalman filter that integrates the "
        "equations from each reading to the next."
    )


def _program(model: Model) -> str:
    return f"dimorph {version('dimorph')} (seed {model.options['seed']})"


def on_the_readings(model: Model) -> list[str]:
    source, lines = model.training.source, []
    if count := source.get("censored"):
        lines.append(f"The likelihood takes {counted(count, 'reading')} as censored.")
    if variables := source.get("x_sigma"):
        lines.append(f"The fit allows for the error bars of {listed([*variables])}.")
    return lines


def template_of(model: Model) -> str | None:
    """Of several, the one that was chosen."""
    given = model.options.get("template")
    return model.rivals[0].template if isinstance(given, list) and model.rivals else given


def _on_the_form(model: Model) -> str:
    entry, given, template = model.entry(), model.options.get("template"), template_of(model)
    if entry.law and entry.filling:
        template = f"{entry.filling.form} ({entry.law})"
    if not model.was_searched:
        among = f", chosen among {len(given)} by its evidence" if isinstance(given, list) else ""
        return f"The model was {template}{among}."
    within = f" within the template {template}" if given else ""
    is_law = not model.verdict or model.verdict.is_law
    criterion = "Bayesian evidence" if is_law else "evidence and its error on rows left out"
    return (
        f"The formula was found{within} by symbolic regression with gene expression programming, "
        f"among {counted(model.run.evaluations, 'candidate')}, and chosen by its {criterion}."
    )


def _on_the_fit(model: Model) -> str:
    source, noise = model.training.source, model.rivals[0].noise if model.rivals else None
    if model.loss_name == "auto" and noise:
        how = f"by maximum likelihood, with the noise inferred from the data ({noise})"
    else:
        how = f"by minimizing {loss_in_words(model.loss_name)}"
    if "sigma" in source:
        how += ", and each reading was weighted by the inverse square of its error bar"
    elif "weights" in source:
        how += f", and each reading was weighted by {source['weights']}"
    return f"The constants were estimated {how}."
