"""Reading a flow's file."""

import numpy as np
import pytest

from dimorph import InputError
from dimorph.io.table import read_table
from dimorph.turbulence.flows import GRADIENT, parse_mapping, read_flow
from dimorph.turbulence.model import SST


@pytest.fixture
def table(flow_table):
    return flow_table(SST.predict, rows=20, plane=True)


@pytest.fixture
def read(tmp_path):
    def read(table, *mapping):
        table.to_csv(tmp_path / "flow.csv", index=False)
        return read_flow(read_table(tmp_path / "flow.csv"), parse_mapping(mapping))

    return read


def test_the_values(table, read):
    flow = read(table)
    np.testing.assert_array_equal(flow.gradient[:, 0, 1], table["dUdy"])
    np.testing.assert_array_equal(flow.time_scale, table["k"] / table["epsilon"])
    np.testing.assert_allclose(flow.b[:, 1, 0], table["uv"] / (2 * table["k"]))


def test_other_ways_to_write_one_flow(table, read):
    omega = table["epsilon"] / (0.09 * table["k"])
    no_epsilon = table.drop(columns="epsilon")
    spelled = {"dUdy": "dU/dy", "dVdx": "DVDX", "uv": "<u'v'>", "epsilon": "ε"}
    clean = read(table)
    for flow in [
        read(table.rename(columns=spelled)),
        read(table.drop(columns=["k", "dUdz", "dVdz", "dWdx", "dWdy", "dWdz", "uw", "vw"])),
        read(no_epsilon.assign(omega_rans=omega, tau=7.0)),
        read(table.assign(epsilon=7.0, w=omega), "omega=w"),
        read(no_epsilon.assign(t=clean.time_scale), "tau=t"),
        read(table.rename(columns={"uu": "R,11", "uv": "R12"}), "uu=R,11, UV=R12"),
        read(table.drop(columns="dWdx").assign(dUdz=7.0), "dWdx=0", "dUdz=0"),
    ]:
        for part in ("gradient", "time_scale", "b"):
            np.testing.assert_allclose(getattr(flow, part), getattr(clean, part), atol=1e-14)


def test_a_simple_shear_needs_one_derivative(table, read):
    flow = read(table.drop(columns=[name for name in GRADIENT if name != "dUdy"]))
    assert np.count_nonzero(flow.gradient) == 20
    assert "count as 0" in flow.notes[1]


def test_rows_that_cannot_be_used_are_named(table, read):
    table.loc[0, ["k", "uu", "vv", "ww"]] = 0  # a wall
    table.loc[3, "dUdy"], table.loc[5, "epsilon"] = np.nan, 0
    flow = read(table)
    assert len(flow.b) == 17
    assert sorted(note.split(": ")[1] for note in flow.notes[1:]) == [
        "line 2.",
        "line 5.",
        "line 7.",
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.drop(columns="dVdx"), "--map dVdx=COLUMN"),
        (lambda t: t.rename(columns={"uv": "-uv"}), "no column for uv"),
        (lambda t: t.drop(columns="epsilon"), "epsilon or omega"),
        (lambda t: t.assign(epsilon=-t["epsilon"]), "is negative"),
        (lambda t: t.assign(k=2 * t["k"]), "2 times"),
        (lambda t: t.assign(uu=-9.0), "no rows are left"),
        (lambda t: t.assign(DUDY=1.0).rename(columns={"dUdy": "dudy"}), "could be dUdy"),
    ],
)
def test_refusals(table, read, change, cause):
    with pytest.raises(InputError, match=cause):
        read(change(table))


@pytest.mark.parametrize("text", ["epsilon", "nu=a", "k=", "epsilon=a,omega=b"])
def test_bad_mappings(text):
    with pytest.raises(InputError, match="--map"):
        parse_mapping([text])
