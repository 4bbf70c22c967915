import numpy as np

from dimorph import Formula
from dimorph.model.simulation import Simulation


def test_a_path_that_blows_up_does_not_stall_the_others():
    """An epidemic that starts from a negative count does, and a band may draw such a start."""
    texts, times = ("1.8*S*I/763 - 0.45*I", "-1.8*S*I/763"), np.arange(15.0)
    rates = [Formula.parse(text, ["I", "S"]).tree for text in texts]

    def path(start):
        constants, sizes = np.zeros((0, *start.shape[1:])), np.array([0.6, 762])
        return Simulation(rates, 0, start, constants, sizes).path(times, np.zeros((15, 0)))

    starts = np.array([[0.6, -0.2, -0.05], [762, 762, 762]])
    np.testing.assert_allclose(path(starts)[:, :, 0], path(starts[:, 0]), rtol=1e-3)
