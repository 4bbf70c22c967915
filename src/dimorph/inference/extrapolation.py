"""Points just outside the data, where the next rows may well fall."""

from __future__ import annotations

import numpy as np

from dimorph.inference.dataset import JUDGED_ROWS, padded
from dimorph.inference.space import Space
from dimorph.kernels.simd.lanes import aligned_copy, aligned_zeros

PROBES = 128


class Outskirts:
    """Rows of the data, each with one variable moved beyond its range."""

    def __init__(self, space: Space, reach: float = 0.0) -> None:
        """By default a variable moves as far as the gaps between its last values suggest."""
        data, rng = space.data, np.random.default_rng(0)
        inputs = data.inputs(slice(JUDGED_ROWS))
        count, columns = inputs.shape[1], space.varying[:PROBES]
        self.points = aligned_zeros((len(inputs), padded(min(PROBES, 1 + 12 * len(columns)))))
        self.points[:] = inputs[:, rng.integers(count, size=self.points.shape[1])]
        # Each variable from another row, and often at an end of its range.
        shape = len(inputs), 4 * PROBES if len(inputs) < PROBES else PROBES
        mixed = np.take_along_axis(inputs, rng.integers(count, size=shape), axis=1)
        ends = np.take_along_axis(data.box, rng.integers(2, size=shape), axis=1)
        self.recombined = aligned_copy(np.where(rng.random(shape) < 0.2, ends, mixed))
        if not len(columns):
            return
        own, (low, high) = inputs[columns], data.box[columns].T
        inner = np.partition(own, [k := min(3, count - 1), -k - 1], axis=1)[:, [k, -k - 1]].T
        step = max(reach, min(0.25, 5 / data.count))
        gaps = min(1, count / 50) * count / data.count  # the share of the last gaps that it adds
        beyond = []
        for end, near, far in ((low, inner[0], high), (high, inner[1], low)):
            moved = end + (end - near) * gaps + (end - far) * step
            with np.errstate(all="ignore"):  # a variable that keeps one sign nears zero slowly
                slowly = end * (end / near) ** gaps * (end / far) ** step
                slowly = np.where(end * near > 0, np.fmin(np.abs(slowly), np.abs(end)), 0.0)
            inward = (np.sign(end) * far >= 0) & (np.abs(end) < np.abs(far))
            beyond.append(
                np.where(inward, np.sign(far) * np.maximum(slowly, moved * np.sign(far)), moved)
            )
        turn = np.arange(self.points.shape[1])
        which, side = turn // 2 % len(columns), turn % 2
        extreme = np.array([own.argmin(axis=1), own.argmax(axis=1)])[side, which]
        first = turn < 2 * len(columns)
        self.points[:, first] = inputs[:, extreme[first]]
        self.points[columns[which], turn] = np.array(beyond)[side, which]
