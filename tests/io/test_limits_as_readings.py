import pytest

from dimorph.io.selection import Choice, for_fitting
from dimorph.io.table import read_table


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,<0.5\n2,< 0.5\n3,1.5\n4,n.d.\n5,>=9\n6,≥9\n",
        "x;y\n1;<0,5\n2;≤0,5\n3;1,5\n4;\n5;>9\n6;> 9,0\n",
        "x,y\n1,＜0.5\n2,=<0.5\n3,1.5\n4,\n5,≧9\n6,＞9\n",
        "x,y\n1,<0.5 mg\n2,<5e-1 mg\n3,1.5 mg\n4,\n5,>9 mg\n6,>9mg\n",
        "x,y\n1,<0.5\n2,<0.5\n3,1.5\n5,>9\n6,>9\n" + "7,\n" * 9,  # no column of remarks
    ],
)
def test_a_limit_in_the_target_is_a_censored_reading_however_many_there_are(tmp_path, text):
    (path := tmp_path / "t.csv").write_text(text, encoding="utf-8")
    data = for_fitting(read_table(path), Choice())
    assert data.X[:, 0].tolist() == [1, 2, 3, 5, 6]
    assert data.y.tolist() == [0.5, 0.5, 1.5, 9, 9]
    assert data.censored.tolist() == [-1, -1, 0, 1, 1]
