import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dimorph import InputError
from dimorph.closure import anisotropy, pope_basis
from dimorph.turbulence.flows import Flow
from dimorph.turbulence.model import SST
from dimorph.turbulence.tensors import eigenvalues, unrealizable
from dimorph.turbulence.training import training_problem

RNG = np.random.default_rng(0)
GRADIENT, TAU = RNG.normal(size=(40, 3, 3)), RNG.uniform(0.5, 2, 40)
TURN = Rotation.from_rotvec([0.3, -1.1, 0.7]).as_matrix()


def test_the_basis_is_popes():
    invariants, tensors = pope_basis(GRADIENT, TAU)
    eye, tr = np.eye(3), np.trace
    for g, tau, scalars, basis in zip(GRADIENT, TAU, invariants, tensors, strict=True):
        S, R = tau * ((g + g.T) / 2 - tr(g) / 3 * eye), tau * (g - g.T) / 2
        S2, R2 = S @ S, R @ R
        wanted = [
            S,
            S @ R - R @ S,
            S2 - tr(S2) / 3 * eye,
            R2 - tr(R2) / 3 * eye,
            R @ S2 - S2 @ R,
            R2 @ S + S @ R2 - 2 / 3 * tr(S @ R2) * eye,
            R @ S @ R2 - R2 @ S @ R,
            S @ R @ S2 - S2 @ R @ S,
            R2 @ S2 + S2 @ R2 - 2 / 3 * tr(S2 @ R2) * eye,
            R @ S2 @ R2 - R2 @ S2 @ R,
        ]
        np.testing.assert_allclose(basis, wanted, atol=1e-11)
        wanted = [tr(S2), tr(R2), tr(S2 @ S), tr(R2 @ S), tr(R2 @ S2)]
        np.testing.assert_allclose(scalars, wanted, atol=1e-11)


def test_signs_in_a_simple_shear():
    shear = np.array([[[0, 2.0, 0], [0, 0, 0], [0, 0, 0]]])
    np.testing.assert_allclose(pope_basis(shear, 1.0)[1][0, 1], np.diag([-2, 2, 0]))
    assert SST.predict(shear, np.array([3.0]))[0, 0, 1] == pytest.approx(-0.27)
    np.testing.assert_allclose(anisotropy([np.diag([2, 1, 1])])[0] * 12, np.diag([2, -1, -1]))


@pytest.mark.parametrize("turn", [TURN, -TURN], ids=["rotation", "reflection"])
def test_the_prediction_turns_with_the_frame(closure_of, turn):
    closure = closure_of(**{f"T{j}": f"{j}/(9 + I{j % 5 + 1}**2)" for j in range(1, 11)})
    turned = closure.predict(turn @ GRADIENT @ turn.T, TAU)
    np.testing.assert_allclose(turned, turn @ closure.predict(GRADIENT, TAU) @ turn.T, atol=1e-10)


def test_realizability():
    corners = anisotropy([np.diag(d) for d in ([1, 0, 0], [1, 1, 0], [1, 1, 1])])
    np.testing.assert_allclose(
        eigenvalues(TURN @ corners @ TURN.T)[:, 0] * 3, [-1, -1, 0], atol=1e-14
    )
    assert not unrealizable(TURN @ corners @ TURN.T).any()
    beyond = anisotropy([np.diag([1, 1, -0.01]), [[1, 1.1, 0], [1.1, 1, 0], [0, 0, 1]]])
    assert unrealizable(np.concatenate([beyond, np.full((1, 3, 3), np.nan)])).all()


def flow(gradient):
    ones = np.ones(len(gradient))
    return Flow("flow", gradient, ones, {}, np.zeros_like(gradient), {}, [], ones)


SHEAR = GRADIENT * [[0, 1, 0], [0, 0, 0], [0, 0, 0]]
PLANE = GRADIENT * [[1, 1, 0], [1, 1, 0], [0, 0, 0]]  # with an error in its divergence
STRAIN = TAU[:, None, None] * np.diag([2.0, -1, -1])


@pytest.mark.parametrize(
    ("gradients", "tensors", "invariants"),
    [
        ([SHEAR], 3, "I1"),
        ([SHEAR * (1 + 1e-4 * GRADIENT) + 1e-4 * SHEAR[:, :1, 1:2] * GRADIENT], 3, "I1"),
        ([PLANE], 3, "I1 I2"),
        ([STRAIN], 1, "I1 I3"),
        ([GRADIENT], 10, "I1 I2 I3 I4 I5"),
        ([np.tile(SHEAR, (50, 1, 1)), 1e-6 * GRADIENT], 10, "I1 I2 I3 I4 I5"),
    ],
)
def test_what_a_flow_makes_redundant_in_any_frame(gradients, tensors, invariants):
    for turn in (np.eye(3), TURN):
        data = training_problem([flow(turn @ gradient @ turn.T) for gradient in gradients])
        assert data.basis.names == tuple(f"T{j + 1}" for j in range(tensors))
        assert " ".join(data.variables) == invariants


def test_bad_shapes_and_missing_features(closure_of):
    closure = closure_of(["y"], T1="y")
    for arguments in [(GRADIENT[:, :2], TAU), (GRADIENT, TAU[1:]), (GRADIENT, TAU, {"x": TAU})]:
        with pytest.raises(InputError):
            closure.predict(*arguments)
