"""The points on which formulas are compared, a variable in each row."""

import numpy as np

from dimorph.kernels.simd.lanes import WIDTH
from dimorph.kernels.workspace import MAX_ROWS

WIDE = 30  # the ratio of a range's ends from which it spans decades
NEAR_ZERO = 1e-3  # of a range that ends at 0: where its logarithm is taken to end
DRAWN, LOOKED_AT = 512, 10_000  # the points to pick from: in the ranges, and of the user's
ON_A_LINE, IN_A_BOX, OF_THE_USERS = 32, 64, 128  # the points that are picked


def make_probes(box: np.ndarray, outputs: int, seed: int) -> np.ndarray:
    """Returns points within the ranges.

    Where a range spans decades, half of its points are even in the logarithm, since what a formula
    does near a wall may decide the cost.
    """
    rng, rows = np.random.default_rng([seed, 0]), []
    for ends in box:
        near, far = sorted(ends, key=abs)
        points = np.linspace(near, far, DRAWN + 2)[1:-1]  # without the two ends
        # The range spans decades if it does not cross zero and its ends differ by a wide factor.
        if near * np.sign(far) >= 0 and abs(far) > WIDE * abs(near):
            points[1::2] = np.geomspace(near or NEAR_ZERO * far, far, DRAWN // 2, endpoint=False)
        rows.append(rng.permutation(points))
    return pick_probes(np.array(rows), outputs, ON_A_LINE if len(box) == 1 else IN_A_BOX)


def pick_probes(points: np.ndarray, outputs: int, most: int = OF_THE_USERS) -> np.ndarray:
    """Returns some of the points: half at random, and half as far from all others as can be.

    The latter fill the corners. To pick from what was picked changes nothing.
    """
    # All outputs' probes must fit the kernels' rows, and fill whole vectors of WIDTH numbers.
    count = min(most, MAX_ROWS // outputs // WIDTH * WIDTH)
    total = points.shape[1]
    if total <= count:  # all are taken, and the first again until the last vector is full
        return points.take(range(total + -total % WIDTH), axis=1, mode="wrap")
    drawn = np.random.default_rng(0).choice(total, min(total, LOOKED_AT), replace=False)
    # The points with each variable's least and greatest value are always among the choices.
    points = points[:, np.r_[drawn, points.argmin(axis=1), points.argmax(axis=1)]]
    places = points / np.ptp(points, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    # `gaps` is each point's squared distance from the nearest picked one, with all ranges made 1.
    gaps, picked = np.full(points.shape[1], np.inf), []
    for k in range(count):
        # The drawn points are in random order, so the first ones are the random half.
        picked.append(k if k < count // 2 else int(gaps.argmax()))
        gaps = np.minimum(gaps, ((places - places[:, picked[-1:]]) ** 2).sum(axis=0))
    return points.take(picked, axis=1)
