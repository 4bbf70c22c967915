"""Several templates in one call: each is fitted alone, and all become rivals in one model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dimorph.errors import InputError
from dimorph.model.model import MAX_RIVALS, Model
from dimorph.options import Options
from dimorph.structure.outputs import MOMENT


def compared(texts: Sequence[str], options: Options, fit: Callable[[Options], Model]) -> Model:
    """The most probable template's model. Beforehand all are equally likely."""
    models: list[Model] = []
    for text in texts:
        left, spent = len(texts) - len(models), sum(model.run.seconds for model in models)
        limit = options.time_limit and max(options.time_limit - spent, MOMENT) / left
        evaluations = options.max_evaluations and options.max_evaluations // len(texts)
        share = replace(options, template=text, time_limit=limit, max_evaluations=evaluations)
        try:
            models.append(fit(share))
        except InputError as error:
            raise InputError(f"with the template {text!r:.80}: {error}") from None
        if models[-1].run.stop == "interrupt":
            break
    rivals = [
        replace(rival, template=text)
        for text, model in zip(texts, models, strict=False)
        for rival in model.rivals[: MAX_RIVALS // len(models)]
    ]
    best = min(models, key=lambda model: model.rivals[0].description_length)
    lengths = np.array([rival.description_length for rival in rivals])
    odds = np.exp(np.fmin(best.rivals[0].description_length - lengths, 0))
    probabilities = odds / odds.sum() * sum(rival.probability for rival in best.rivals)
    is_other = np.array([rival.formula is not best.rivals[0].formula for rival in rivals])
    order = np.lexsort((lengths, is_other))
    run = replace(
        best.run,
        evaluations=sum(model.run.evaluations for model in models),
        seconds=sum(model.run.seconds for model in models),
        stop="interrupt" if models[-1].run.stop == "interrupt" else best.run.stop,
    )
    ranked = tuple(replace(rivals[k], probability=float(probabilities[k])) for k in order)
    return replace(best, rivals=ranked, options=options.to_json(), run=run, state=None)
