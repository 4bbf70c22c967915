"""A paragraph of methods, which says what was done in the words of a paper."""

from collections.abc import Iterator
from importlib.metadata import version

from dimorph.io.grid import counted
from dimorph.model.model import Model
from dimorph.model.result import Result
from dimorph.report.wording import brief, listed, loss_in_words


def methods(model: Model) -> str:
    """Returns the paragraph for a table's fit."""
    return " ".join(_sentences(model))


def _sentences(model: Model) -> Iterator[str]:
    """Yields the sentences of the paragraph on a table's fit, in order."""
    training = model.training
    entry = model.entry()
    inputs = [*entry.formula.used_variables, *entry.formula.label_columns]
    against = f" against {listed(inputs)}" if inputs else ""
    readings = counted(training.rows, "reading")
    yield f"We fitted {readings} of {training.target}{against} with {_program(model)}."
    yield _on_the_form(model)
    yield _on_the_fit(model)
    if model.was_searched and model.verdict and not model.verdict.is_law:
        yield "As the formula is an approximation, they may be shrunk to predict new rows better."
    yield from on_the_readings(model)
    for groups, names in entry.formula.by_partition.items():
        yield f"We let {listed([*names])} differ by {listed(groups.columns)}."
    if limits := model.options.get("constraints"):
        yield f"The fit was subject to {listed(limits)}."
    yield "Standard errors come from the Jacobian at the optimum."
    if any(c.low < c.high for c in entry.parameters):
        yield "The 95% intervals are those of the profile likelihood."
    if model.was_searched:
        yield "The errors take the form of the formula as given."


def system_methods(result: Result) -> str:
    """Returns the paragraph for a fit of differential equations."""
    system = result.system
    model = result.models[0]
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
    """Names this release and the seed."""
    return f"dimorph {version('dimorph')} (seed {model.options['seed']})"


def on_the_readings(model: Model) -> Iterator[str]:
    """Yields sentences on censored readings and on errors in the inputs."""
    if count := model.training.source.get("censored"):
        yield f"The likelihood takes {counted(count, 'reading')} as censored."
    if variables := model.training.source.get("x_sigma"):
        yield f"The fit allows for the error bars of {listed([*variables])}."


def template_of(model: Model) -> str | None:
    """Returns the template or, of several, the one that was chosen."""
    given = model.options.get("template")
    return model.rivals[0].template if isinstance(given, list) and model.rivals else given


def _on_the_form(model: Model) -> str:
    """Says where the formula's form came from."""
    entry = model.entry()
    given = model.options.get("template")
    template = template_of(model)
    if entry.law and entry.filling:
        template = f"{entry.filling.form} ({entry.law})"
    if not model.was_searched:
        among = f", chosen among {len(given)} by its evidence" if isinstance(given, list) else ""
        return f"The model was {template or brief(entry.formula)}{among}."
    within = f" within the template {template}" if given else ""
    is_law = not model.verdict or model.verdict.is_law
    criterion = "Bayesian evidence" if is_law else "evidence and its error on rows left out"
    return (
        f"The formula was found{within} by symbolic regression with gene expression programming, "
        f"among {counted(model.run.evaluations, 'candidate')}, and chosen by its {criterion}."
    )


def _on_the_fit(model: Model) -> str:
    """Says how the constants were estimated."""
    source = model.training.source
    if model.loss_name == "auto":
        how = f"by maximum likelihood, with the noise inferred from the data ({model.noise})"
    else:
        how = f"by minimizing {loss_in_words(model.loss_name)}"
    if "sigma" in source:
        how += ", and each reading was weighted by the inverse square of its error bar"
    elif "weights" in source:
        how += f", and each reading was weighted by {source['weights']}"
    return f"The constants were estimated {how}."
