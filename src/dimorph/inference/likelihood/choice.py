"""Which likelihood a loss stands for. Nothing else asks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.tree import Node
from dimorph.inference.likelihood.bernoulli import Bernoulli
from dimorph.inference.likelihood.bounded import Tolerance
from dimorph.inference.likelihood.censored import Censored
from dimorph.inference.likelihood.errors_in_x import ErrorsInX
from dimorph.inference.likelihood.families import Binomial, Gamma, Poisson
from dimorph.inference.likelihood.inferred import AnyNoise, InferredNoise
from dimorph.inference.likelihood.losses import Huber, Logarithmic, Loss, Relative, UsersLoss
from dimorph.inference.likelihood.normal import Likelihood, Residuals
from dimorph.inference.space import Space
from dimorph.model.noise import Noise
from dimorph.options import LOG_ODDS

LossOption = str | Callable[..., Any]  # a loss, as the options give it


class SquaredError(Likelihood):
    """Plain least squares, as the loss "mse"."""

    def noise(self, residuals: Residuals, p: np.ndarray, tree: Node | None) -> Noise:
        """Returns the noise of a new reading, which is inferred if the weights are precisions."""
        if self.data.weights_count and self.space.precision is None:
            return super().noise(residuals, p, None)
        inferred = InferredNoise(self.space, outliers=False)
        return inferred.on(self.picks, self.shares).noise(residuals, p, None)


LOSSES: dict[str, Callable[[Space], Likelihood]] = {
    "auto": AnyNoise,
    "mse": SquaredError,
    "mae": Loss,
    "huber": Huber,
    "relative": Relative,
    "log": Logarithmic,
    "poisson": Poisson,
    "binomial": Binomial,
    "gamma": Gamma,
}


def is_squared(loss: LossOption) -> bool:
    """Returns whether the loss that is reported is the squared error."""
    return loss in ("auto", "mse")


def counted_from(loss: LossOption, offset: float) -> LossOption:
    """Returns the loss of a target to which the offset has been added, as 273.15 to °C."""
    if offset and loss in ("relative", "log", "poisson", "binomial", "gamma"):
        raise InputError(f"the {loss} loss needs a target whose unit has a true zero, as K has")
    if offset and callable(loss):
        return lambda y, prediction: loss(y - offset, prediction - offset)
    return loss


def _for_marked_rows(loss: LossOption, space: Space) -> Likelihood:
    """Returns the likelihood of censored readings, or that of errors in x."""
    # The first kind of mark is the side of a limit, and the others are each input's error.
    is_censored, *has_errors = map(np.any, space.data.marks(slice(None)))
    if is_censored and any(has_errors):
        raise InputError("censored readings and errors in x cannot be fitted together")
    if is_censored and loss in ("auto", "mse", "log"):
        return Censored(space, linear=loss != "log", logarithmic=loss != "mse")
    if not is_censored and is_squared(loss):
        return ErrorsInX(space)
    needs = "censored readings need the loss auto, mse or log"
    raise InputError(needs if is_censored else "errors in x need the loss auto or mse")


def likelihood_for(loss: LossOption, space: Space) -> Likelihood:
    """Returns the likelihood that the loss stands for on this table."""
    if space.data.has_marks:
        return _for_marked_rows(loss, space)
    if space.tolerance:
        return Tolerance(space, space.tolerance)
    if callable(loss):
        return UsersLoss(space, loss)
    if loss == LOG_ODDS:
        return Bernoulli(space)
    if loss not in LOSSES:
        raise InputError(f"loss must be a function or one of {', '.join(LOSSES)}, not {loss!r}")
    return LOSSES[loss](space)
