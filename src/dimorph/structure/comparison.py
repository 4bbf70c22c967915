"""Several templates in one call: each is fitted alone, and all become rivals in one model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dimorph.io.files import about
from dimorph.model.model import MAX_RIVALS, Model
from dimorph.options import Options
from dimorph.structure.outputs import MOMENT


def compared(texts: Sequence[str], options: Options, fit: Callable[[Options], Model]) -> Model:
    """Fits each template, and returns the most probable one's model with all as its rivals.

    Beforehand all templates are equally likely.
    """
    models, rivals, seconds = list[Model](), [], 0.0
    evaluations = options.max_evaluations and options.max_evaluations // len(texts)
    for k, text in enumerate(texts):
        limit = options.time_limit and max(options.time_limit - seconds, MOMENT) / (len(texts) - k)
        share = replace(options, template=text, time_limit=limit, max_evaluations=evaluations)
        with about(f"with the template {text!r:.80}"):
            last = fit(share)
        models.append(last)
        rivals += [replace(r, template=text) for r in last.rivals[: MAX_RIVALS // len(texts)]]
        seconds += last.run.seconds
        if last.run.stop == "interrupt":
            break

    best = min(models, key=lambda model: model.rivals[0].description_length)
    rivals.sort(key=lambda r: (r.formula is not best.rivals[0].formula, r.description_length))
    lengths = np.array([rival.description_length for rival in rivals])
    odds = np.exp(np.fmin(lengths[0] - lengths, 0))
    shares = (odds / odds.sum() * (1 - best.unmet)).tolist()
    ranked = tuple(replace(r, probability=p) for r, p in zip(rivals, shares, strict=True))
    tried = sum(model.run.evaluations for model in models)
    stop = "interrupt" if last.run.stop == "interrupt" else best.run.stop
    run = replace(best.run, evaluations=tried, seconds=seconds, stop=stop)
    return replace(best, rivals=ranked, options=options.to_json(), run=run, state=None)
