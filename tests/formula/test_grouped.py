import pickle

import numpy as np
import pytest

from dimorph import Formula
from dimorph.errors import InputError
from dimorph.formula.grouped import Groups

WOOL = Groups(("wool",), (("A",), ("it's {B}",)))
TENSION = Groups(("yarn tension",), (("1",), ("2",), ('"3" by 4',)))
BOTH = Groups(("wool", "day"), (("A", "1"), ("A", "2"), ("B", "1")))
FORM = Formula.parse("a*f(x1) + b where f(u) = u**2", ["x0", "x1", "a", "b"])
CROSSED = FORM.with_groups({"a": (WOOL, [1, -2e-9]), "b": (TENSION, [10, 20, 30])})


@pytest.mark.parametrize(
    "formula", [CROSSED, FORM.with_groups({"a": (BOTH, [1, 2, 3]), "b": (BOTH, [0.1, 0, -4])})]
)
def test_its_text_and_its_pickle_read_back(formula):
    assert Formula.parse(str(formula)) == formula == pickle.loads(pickle.dumps(formula))
    assert Formula.parse(str(formula), ["x0", "x1"]).by_group == formula.by_group


@pytest.mark.parametrize(
    "tail",
    ["{'a': 1}", "{'a': 1} by g, h", "{'a': open('f')} by g", "{} by g", "{'a': 1} by g and more"],
)
def test_a_damaged_table_is_refused(tail):
    with pytest.raises(InputError):
        Formula.parse(f"c*x with c = {tail}")


def test_each_constant_follows_its_own_labels():
    labels = {"wool": ["A", "A", "it's {B}"], "yarn tension": [1, 2, 2]}
    wanted = [14, 24, 20 - 8e-9]
    np.testing.assert_allclose(CROSSED({"x1": np.full(3, 2.0)} | labels), wanted, rtol=1e-14)
    scope = {}
    exec(CROSSED.export("python"), scope)
    np.testing.assert_allclose(scope["formula"](0, 2.0, *labels.values()), wanted, rtol=1e-14)
    assert CROSSED.in_group({"wool": "A", "yarn tension": 2})([0, 2]) == 24
