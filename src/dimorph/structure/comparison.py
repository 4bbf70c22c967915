"""Several templates in one call: each is fitted alone, and all become rivals in one model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dimorph.io.files import about
from dimorph.model.model import MAX_RIVALS, Model
from dimorph.options import Options
from dimorph.structure.outputs import MOMENT


def compared(texts: Sequence[str], options: Options, fit: Callable[[Options], Model]) -> Model:
    """The most probable template's model. Beforehand all are equally likely."""
    models, rivals = list[Model](), []
    evaluations, seconds = options.max_evaluations and options.max_evaluations // len(texts), 0.0
    for k, text in enumerate(texts):
        limit = options.time_limit and max(options.time_limit - seconds, MOMENT) / (len(texts) - k)
        with about(f"with the template {text!r:.80}"):
            last = fit(
                replace(options, template=text, time_limit=limit, max_evaluations=evaluations)
            )
        models.append(last)
        rivals += [replace(r, template=text) for r in last.rivals[: MAX_RIVALS // len(texts)]]
        seconds += last.run.seconds
        if is_interrupted := last.run.stop == "interrupt":
            break
    best = min(models, key=lambda model: model.rivals[0].description_length)
    rivals.sort(key=lambda r: (r.formula is not best.rivals[0].formula, r.description_length))
    lengths = np.array([rival.description_length for rival in rivals])
    odds = np.exp(np.fmin(lengths[0] - lengths, 0))
    shares = (odds / odds.sum() * (1 - best.unmet)).tolist()
    ranked = tuple(replace(r, probability=p) for r, p in zip(rivals, shares, strict=True))
    tried = sum(model.run.evaluations for model in models)
    stop = "interrupt" if is_interrupted else best.run.stop
    run = replace(best.run, evaluations=tried, seconds=seconds, stop=stop)
    return replace(best, rivals=ranked, options=options.to_json(), run=run, state=None)
