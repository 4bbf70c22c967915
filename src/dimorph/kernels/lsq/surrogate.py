"""A model of a solver's cost, on which a chromosome is fitted as on an island's sample.

A behaviour is every output's value on the probe points, end to end.
"""

from typing import NamedTuple

import numpy as np

from dimorph.kernels.lsq.columns import Sample
from dimorph.kernels.workspace import MAX_SECTIONS


class Surrogate(NamedTuple):
    """The cost of a behaviour f is 1 + |scale*f + left.T @ right @ f - target|², in some unit."""

    scale: np.ndarray
    left: np.ndarray
    right: np.ndarray
    target: np.ndarray

    def as_sample(self, probes: np.ndarray, box: np.ndarray) -> Sample:
        """Returns rows on which that square is the error: the probes, once for each output."""
        outputs = len(self.target) // probes.shape[1]
        # With this basis and these images, `project` adds left.T @ right @ f to the column scale*f.
        return Sample(
            inputs=np.tile(probes, outputs),
            target=self.target,
            weights=np.eye(outputs).repeat(probes.shape[1], axis=1) * self.scale,
            basis=-self.right / self.scale,
            images=self.left,
            section_ends=np.full(MAX_SECTIONS, len(self.target)),
            box=box,
        )
