"""A bad setting or argument gets a message that names it."""

import numpy as np
import pytest
from arrays import find_formulas

from dimorph.errors import InputError
from dimorph.formula.operator_sets import resolve_operators
from dimorph.settings import Settings

BAD_SETTINGS = {
    "population": [3, 10**6, 48.0, True, "48", None],
    "genes": [0, 17],
    "head": [0, 65, 64],
    "constants": [3, "12", [np.nan], ["1"], range(17)],
    "mutation": [-0.1, 1.1, np.nan, "0.1", None],
    "mating_share": [0],
    "gender": ["male", None, ["sign"]],
    "sections": [0, 7],
    "links": ["sum", ["log"], None],
    "tuning": [1, "yes"],
    "islands": [0],
}
BAD_ARGUMENTS = {
    "max_size": [0, 121, 2.5],
    "max_evaluations": [-1, 1.5, "many"],
    "time_limit": [0, -1, np.nan, np.inf, "10"],
    "operators": [[], ""],
}


def each(table):
    return [(name, value) for name, values in table.items() for value in values]


@pytest.mark.parametrize(("name", "value"), each(BAD_SETTINGS))
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(InputError, match=name):
        Settings(**{name: value})


@pytest.mark.parametrize(("name", "value"), each(BAD_ARGUMENTS))
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(InputError, match=name):
        find_formulas(np.ones((3, 1)), np.ones(3), **{name: value})


def test_lists_and_numpy_numbers_give_the_same_settings():
    given = Settings(genes=np.int64(3), mutation=np.float32(0.5), constants=[1], links=["sum"])
    assert repr(given) == repr(Settings(genes=3, mutation=0.5, constants=(1.0,), links=("sum",)))


def test_the_presets_differ_in_gender_alone():
    assert Settings.preset("ggep", gender="none") == Settings.preset("gep")
    with pytest.raises(InputError, match="gep or ggep"):
        Settings.preset("gp")


def test_operators_are_read_as_users_type_them():
    assert resolve_operators("SIN, ×  ^,+ +") == ("+", "*", "pow", "sin")
    own = resolve_operators("+-, Ratio(a, b) = a/max(b, 1), g(a) = Ratio(a, 2); erf")
    assert own == ("+", "-", "erf", "Ratio(a, b) = a/max(b, 1)", "g(a) = a/max(2, 1)")
    with pytest.raises(InputError, match="gamma"):
        resolve_operators(["gamma"])
