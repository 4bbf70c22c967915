"""Which closure of the front to choose, given that neighbouring points err alike."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from dimorph.inference.likelihood.normal import ALMOST_EXACT
from dimorph.model.model import Model
from dimorph.turbulence.domain import REACH
from dimorph.turbulence.flows import Flow
from dimorph.turbulence.limiter import WIDENING
from dimorph.turbulence.model import Closure
from dimorph.turbulence.tensors import TINY
from dimorph.turbulence.training import row_weights

FEWEST, MOST = 30, 200  # independent points that a flow with smooth errors is worth
NODE_PRICE = 0.25  # nats
_NOISE_CORRELATION = 0.3  # the most that neighbours' errors show by chance
_LOOKED_AT = 20_000


def independent_points(flow: Flow, errors: np.ndarray) -> float | None:
    """Returns how many independent points the errors are worth, or None if they are noise.

    It is judged from how far each error repeats that at the nearest gradient.
    """
    # Each distinct gradient is a point in nine dimensions, and stands for its first row.
    places, rows = np.unique(flow.scaled_gradient.reshape(-1, 9), axis=0, return_index=True)
    if len(rows) <= FEWEST:
        return None
    kept = np.random.default_rng(0).permutation(len(rows))[:_LOOKED_AT]
    places, errors = places[kept], errors[rows[kept]]
    _, nearest = KDTree(places).query(places, 2)  # the first is the point itself
    neighbours = errors[nearest[:, 1]]
    correlation = 2 * np.sum(errors * neighbours) / (np.sum(errors**2 + neighbours**2) + TINY)
    # The effective size of a sample with this lag-one correlation (Bartlett 1935)
    count = len(places) * (1 - correlation) / (1 + abs(correlation))
    return float(np.clip(count, FEWEST, MOST)) if correlation > _NOISE_CORRELATION else None


def settled(model: Model, flows: Sequence[Flow]) -> Model:
    """Returns the model with its choice made on the independent points, or with a law's reach."""
    closure = Closure.of(model)
    unlimited = replace(closure, reach=None)
    if model.entry().rms ** 2 <= ALMOST_EXACT * model.training.spread**2:
        # A law holds far beyond the data. If the data themselves break the limits, it has none.
        reach = None
        within_limits = all(
            np.allclose(closure.predict(*f.inputs), unlimited.predict(*f.inputs)) for f in flows
        )
        if closure.reach and within_limits:
            # The reach grows from WIDENING to REACH times the data's largest gradient.
            reach = float(f"{closure.reach * REACH / WIDENING:.3g}")
        source = model.training.source | {"reach": reach}
        return replace(model, training=replace(model.training, source=source))
    counts = []
    for flow in flows:
        errors = unlimited.predict(*flow.inputs) - flow.b
        errors *= np.sqrt(row_weights(flow, model.training.source["a_priori"]))[:, None, None]
        counts.append(independent_points(flow, errors))
    if not any(counts):  # the search has counted the points rightly
        return model
    # A flow whose errors are noise counts with all its rows.
    count = sum(points or len(flow.b) for points, flow in zip(counts, flows, strict=True))
    # Half the Bayesian information criterion, and a price for each node
    prices = [
        count * np.log(entry.rms)
        + len(entry.constants) * np.log(count) / 2
        + NODE_PRICE * entry.size
        for entry in model.front[: model.chosen + 1]
    ]
    chosen = int(np.argmin(prices))
    return model if chosen == model.chosen else replace(model, chosen=chosen, rivals=())
