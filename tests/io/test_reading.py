import bz2
import gzip
import io
import lzma
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from dimorph import InputError
from dimorph.formula.grouped import BLANK
from dimorph.io import table as table_module
from dimorph.io.columns import labels_of
from dimorph.io.selection import Choice, for_fitting
from dimorph.io.table import read_table

NAMES = ("Re", "T °C", "y")
ROWS = [(1200, -0.5, 3.25), (950, 21.75, 1e-05), (48000, 3.0, 1234.5), (7, 0.125, -2.0)]
CLEAN = "Re,T °C,y\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)
BODY = CLEAN.split("\n", 1)[1]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SPACED = BODY.replace(",", "   ")


def rows_of(data):
    return list(map(tuple, np.column_stack([data.X, data.y]).tolist()))


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "space after comma": CLEAN.replace(",", ", "),
    "tab after comma": CLEAN.replace(",", ",\t"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": 'Re "T °C" y\n' + SPACED.replace(".", ","),
    "thousands points": GERMAN.replace("1200", "1.200").replace("1234,5", "1.234,5"),
    "thousands commas": CLEAN.replace("48000", '"48,000"').replace("1234.5", '"1,234.5"'),
    "thousands spaces": GERMAN.replace("48000", "48\u00a0000"),
    "Fortran's exponent": CLEAN.replace("1e-05", "0.1D-04"),
    "typographic minus": CLEAN.replace("-", "−"),
    "Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": "Rig 4, run 12\n\n" + CLEAN,
    "padded title": "Results;;\n;;\n" + GERMAN,
    "title as wide as the table": "Rig four, March, second run\n" + CLEAN,
    "metadata": "Date,2024-01-02,\nRuns,4,\n\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "group names": "In,,Out\n" + CLEAN,
    "units": "Re,T °C,y\n-,K,m/s\n" + BODY,
    "units in words": "Re,T °C,y\nwt-%,degrees,W/mK\n" + BODY,
    "lined up by tabs": 'Re\t"T °C"\ty\n' + BODY.replace(",", "\t").replace("7\t", "7\t\t"),
    "units in brackets": "Re,T °C,y\n[1],[deg],[furlong]\n" + BODY,
    "line break in a name": 'Re,"T\n°C",y\n' + BODY,
    "header in a comment": '# 12" rig\n# Re,T °C,y\n' + BODY,
    "spaced comment": "% by 2 of us\n%  Re    T °C    y\n% ------\n" + SPACED,
    "comments in the body": CLEAN.replace("\n950", "\n# 1,2,3\n950") + "% end\n",
    "blank rows": CLEAN.replace("\n", "\n\n") + ",,\n  \n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "no last line end": CLEAN.rstrip(),
    "missing values": CLEAN + "1,?,2\n1,NA,2\n#N/A,1,2\n1,2,\n1,2\n1,inf,2\n",
    "total": CLEAN + "Total,24.375,1235.75\nSource: our rig\n",
    "repeated header": CLEAN.replace("\n48000", "\nRe,T °C,y\n48000"),
    "index": pd.DataFrame(ROWS, columns=NAMES).to_csv(),
    "labels": "run,Re,T °C,y\n" + "".join(f"#{i},{r}\n" for i, r in enumerate(BODY.split())),
    "dates": "day,Re,T °C,y\n" + "".join(f"1.2.2024,{row}\n" for row in BODY.split()),
    "R's row names": 'Re "T °C" y\n' + "".join(f'"a" {r}\n' for r in SPACED.splitlines()),
    "pandas' row numbers": 'Re "T °C" y\n'
    + "".join(f"{i} {row}\n" for i, row in enumerate(SPACED.splitlines())),
    "a sentence between spaces": 'Re "T °C" y\n' + SPACED + "End of the second run\n",
    "a comment after a row": 'Re "T °C" y\n' + SPACED.replace("05\n", "05 # 2 leaks\n"),
    "Markdown": "|Re|T °C|y|\n|--:|---|---|\n|" + BODY.replace(",", "|").replace("\n", "|\n|"),
    "a logger's preamble": "Gain\t12\n" * 30 + "\n" + CLEAN + "1,?,2\n" * 40,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(GERMAN.encode("cp1252")),
    "xz": lzma.compress(CLEAN.encode()),
    "UTF-32": CLEAN.encode("utf-32"),
    "units unknown to us": "Re,T °C,y\nknots,mM,counts\n" + BODY,
    "units in German": GERMAN.replace("y\n", "y\nStück;Grad;Umdrehungen\n"),
    "a unit of one": "Re,T °C,y\n1,K,m\n" + BODY,
    "groups, names and units": "In,,Out\nRe,T °C,y\nlots,K,bushels\n" + BODY,
    "units below a comment": "# Re,T °C,y\n[-],[K],[m]\n" + BODY,
    "a Campbell logger": '"TOA5","Hill","CR1000","12","CR1000.Std.32","CPU:a.CR1","345","Hour"\n'
    '"TIMESTAMP","Re","T °C","y"\n"TS","RN","Deg C","arb"\n"","","Avg","Smp"\n'
    + "".join(f'"2024-03-01 0{i}:00:00",{row}\n' for i, row in enumerate(BODY.split())),
    "remarks": "Re,T °C,y,Remarks\n" + BODY.replace("\n", ",\n").replace("05,", "05,leak"),
    "ragged remarks": "Re,T °C,y,Remarks\n" + BODY.replace("05\n", '05,"leak, 2 bar"\n'),
    "no remarks": "Re,T °C,y,Remarks\n" + BODY.replace("\n", ",\n"),
    "a remark with no name": CLEAN.replace("05\n", "05,leak\n"),
    "remarks between spaces": 'Re "T °C" y Note\n' + SPACED.replace("05\n", "05 a small leak\n"),
    "a number in the remarks": "Re,T °C,y,Note\n" + BODY.replace("5\n", "5,3\n", 1).replace(
        "05\n", "05,leak\n"),
    "constants beside": CLEAN.replace("y\n", "y,,g,9.81\n").replace("25\n", "25,,rho,998\n"),
    "named constants": "Re,T °C,y,Constant,Value\n" + BODY.replace("25\n", "25,g,9.81\n").replace(
        "05\n", "05,L,2\n"),
    "one constant": "Re,T °C,y,g\n" + BODY.replace("25\n", "25,9.81\n"),
    "constants on the left": workbook(
        data=[["g", 9.81, None, *NAMES], ["L", 2, None, *ROWS[0]]]
        + [[None] * 3 + list(row) for row in ROWS[1:]]),
    "more constants than rows": workbook(
        data=[[*row, None, f"c{i}", i + 0.5] for i, row in enumerate([NAMES, *ROWS, [None] * 3])]),
    "limits and words": CLEAN + "1,<0.01,2\n1,2,n.d.\n1,> 5,2\nk.A.,1,2\n",
    "block titles": CLEAN.replace("\n48000", "\nRun 2\n48000"),
    "a quote after a space": "id,Re,T °C,y\n"
    + "".join(f'a, "{a}", {b}, {c}\n' for a, b, c in ROWS),
    "Tecplot": 'TITLE = "Rig 4"\nVARIABLES = "Re", "T °C", "y"\nZONE I=4 F=POINT\n' + SPACED,
    "Tecplot's zones": 'VARIABLES = "Re"\n"T °C"\n"y"\n' + "".join(
        f'ZONE T="N=9"\n I=2, J=1, K=1, ZONETYPE=Ordered\n DATAPACKING=POINT\n{a}\n{b}\n'
        for a, b in (BODY.split()[:2], BODY.split()[2:])),
    "Tecplot's blocks": 'variables=Re,"T °C",y\nzone i=2, j=2, f=block\n'
    + "\n".join(" ".join(map(str, column)) for column in zip(*ROWS, strict=True)),
    "Tecplot's elements": 'VARIABLES="Re" "T °C" "y"\nZONE N=4, E=1, F=FEPOINT\n'
    + SPACED + "1 2 3 4",
    "OpenFOAM": "# Force coefficients\n# dragDir : (1 0 0)\n#\n# Re    \tT °C  \ty\n"
    + BODY.replace(",", "    \t"),
    "workbook": workbook(data=[NAMES, *ROWS]),
    "untidy workbook": workbook(
        notes=[["Version", 3]], data=[["Title"], [], [None, *NAMES], *([None, *r] for r in ROWS)]
    ),
    "numbers as text": workbook(data=[NAMES, ("1.200", "-0,5", 3.25), *ROWS[1:]]),
    "Parquet": pd.DataFrame(ROWS, columns=NAMES).to_parquet(),
    "Parquet with an index": pd.DataFrame(ROWS, columns=NAMES).set_index("Re").to_parquet(),
}  # fmt: skip


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_gives_the_clean_files_result(read, variant):
    data = read(SAME[variant])
    assert (*data.variables, data.target) == NAMES
    assert rows_of(data) == ROWS


@pytest.mark.parametrize("text", [BODY, SPACED, "# made in 2024 by us\n" + BODY, "Title\n" + BODY])
def test_no_header(read, text):
    data = read(text)
    assert (data.variables, data.target, rows_of(data)) == (("col1", "col2"), "col3", ROWS)


@pytest.mark.parametrize("start", ["", "# "])
def test_units_beside_names_between_spaces(read, start):
    assert read(f"{start}Re [-] T (K) y\n{SPACED}").variables == ("Re [-]", "T (K)")


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert rows_of(for_fitting(read_table("-"), Choice())) == ROWS


@pytest.mark.parametrize("rows", [1000, 20_000])
def test_every_digit_is_read(read, rows):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, 2)) * 10.0 ** rng.integers(-9, 9, (rows, 2))
    data = read("".join(f"{a!r},{b:.35f}\n" for a, b in values.tolist()))
    np.testing.assert_array_equal(np.column_stack([data.X, data.y]), values)


@pytest.mark.parametrize("separator", [",", ";", " "])
def test_odd_rows_far_down_a_large_file_keep_their_lines(read, separator):
    rows = "a,1.25,2,c\n" * 100_000  # more than Arrow cuts at a time
    text = f'id,x,y,note\n{rows}#b"\n\n{rows}b,n.d.,2,c\nb,7.5,8,c\n'.replace(",", separator)
    data = read(text.replace("\n", "\r\n"))
    assert (len(data.y), rows_of(data)[-1]) == (200_001, (7.5, 8))
    assert "Skipped comments on line 100002." in data.notes
    assert "Dropped 1 row with text such as 'n.d.' for 'x': line 200004." in data.notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_names_in_each_encoding(read, encoding):
    for name in ("µ", "½", "€", "ÄÖ", "é", "‰", "m²", "Größe", "℃", "−", "温度"):
        if name.encode(encoding, "ignore"):
            assert read(f"{name};y\n1;2\n".encode(encoding)).variables == (name,)


@pytest.mark.parametrize(
    ("head", "names"),
    [
        ("Time,Mass\ndays,kg", "Time,Mass"),
        ("Time,Mass\nfortnights,stone", "Time,Mass"),
        ("t,m\ns,kg", "t,m"),
        ("Time,Mass\nd,t", "Time,Mass"),
        ("Operator,Smith\nx,y", "x,y"),
        ("Date:,today\nTime,Mass", "Time,Mass"),
        ("Rig four, second run\nt,m", "t,m"),
        ("# of cycles,% solids", "# of cycles,% solids"),
        ("# of cycles,y\n-,kg", "# of cycles,y"),
        ("% solids,y", "% solids,y"),
        ("# Time,Mass\n# days,kg", "Time,Mass"),
    ],
)
def test_the_row_of_names(read, head, names):
    data = read(f"{head}\n1,2\n2,4.5\n3,7\n")
    assert (",".join([*data.variables, data.target]), len(data.y)) == (names, 3)


@pytest.mark.parametrize(
    ("head", "row", "names"),
    [
        ("# Time\t(total_x total_y total_z)", "\t(1 2 3)", "total_x total_y total_z"),
        ("# Time \tareaAverage(U)", "\t(1 2 3)", "areaAverage_U_x areaAverage_U_y areaAverage_U_z"),
        ("# CofR : (0 0 0)\n# Time forces(p v)", "\t((1 2 3) (4 5 6))",
         "forces_p_x forces_p_y forces_p_z forces_v_x forces_v_y forces_v_z"),
        ("# Probe 0 (0 0 0)\n# Probe 1 (1 0 0)\n#  Probe  0  1\n#  Time", " 1 2", "probe0 probe1"),
        ("# Probe 0 (0 0 0)\n# Time 0", "  (1 2 3)", "probe0_x probe0_y probe0_z"),
        ("# Solver information\n# Time \tp_solver \tp_initial \tp_iters \tp_converged",
         " \tGAMG\t1\t2\ttrue", "p_initial p_iters"),
    ],
)  # fmt: skip
def test_openfoam(read, head, row, names):
    data = read(head + "".join(f"\n0.{i}{row}" for i in (1, 2, 3)), Choice(target="Time"))
    assert " ".join(data.variables) == names
    assert rows_of(data)[2] == (*range(1, len(data.variables) + 1), 0.3)


@pytest.mark.parametrize(
    "label", ["{} Mar", "{} PM", "{} pm", "{}-A", "{}A", "#{}", "{}.3.", "{}:30"]
)
@pytest.mark.parametrize("row", ["{0},{1},{2}", "{1};{2};{0}", "{1}\t{0}\t{2}"])
def test_labels_that_start_with_a_number(read, label, row):
    rows = [("when", "x", "y"), *((label.format(i), i, i * i) for i in range(1, 6))]
    data = read("\n".join(row.format(*cells) for cells in rows))
    assert (data.variables, data.y.tolist()) == (("x",), [1, 4, 9, 16, 25])


@pytest.mark.parametrize(
    ("cells", "affix"),
    [
        ("6.1%;-2%;1200.5%", "%"),
        ("6,1 %;-2 %;1200,5 %", "%"),
        ("$6.10;-$2.00;$1,200.50", "$"),
        ("6,1 €;-2\u00a0€;1.200,5 €", "€"),
        ("CHF 6.10;CHF -2;CHF 1'200.50", "CHF"),
        ("6.1 kg;-2 kg;1200.5kg", "kg"),
    ],
)
def test_a_sign_or_unit_on_a_whole_column(read, cells, affix):
    data = read("x;y\n" + "".join(f"{cell};{cell}\n" for cell in cells.split(";")))
    assert rows_of(data) == [(6.1, 6.1), (-2, -2), (1200.5, 1200.5)]
    assert f"Read column 'y' as numbers in {affix}" in data.notes[1]


def test_a_target_that_is_known_for_a_few_rows_is_still_the_target(read):
    data = read("a,b,y\n1,2,3\n2,5,7\n3,1,4\n" + "4,4,\n" * 9)
    assert (data.target, len(data.y)) == ("y", 3)


@pytest.mark.parametrize("labels", [("x", "z", "y"), ("", "", "")])
@pytest.mark.parametrize("header", ["", "name," + ",".join(f"run{i}" for i in range(19)) + "\n"])
def test_one_variable_a_row_is_refused(read, labels, header):
    rows = (f"{v}," + ",".join(str(i**n + 0.5) for i in range(19)) for n, v in enumerate(labels))
    text = header + "\n".join(rows)
    with pytest.raises(InputError, match=r"one variable a row.*--target"):
        read(text)
    assert len(read(text, Choice(target="-1")).y) == 3


def test_labels_lose_their_padding(tmp_path):
    (path := tmp_path / "table.csv").write_text("site,x\nnorth,1\n south,2\n,3\nnorth ,2\n")
    site, x = (labels_of(column).tolist() for column in read_table(path).columns)
    assert (site, x) == (["north", "south", BLANK, "north"], ["1", "2", "3", "2"])


def test_the_notes_name_each_dropped_row_and_column(read):
    data = read('Title\n\nid,x,y\n"a\nb",1,2\n\nc,?,3\n# stop\nd,3,4\ne,4,inf\nf,,1\n')
    assert data.notes == [
        "Skipped line 1 above the data; the names are on line 3.",
        "Skipped comments on line 8.",
        "Dropped column 'id': it holds text.",
        "Dropped 1 row with an infinite 'y': line 10.",
        "Dropped 2 rows with no value for 'x': lines 7, 11.",
    ]


def test_a_gap_in_an_ignored_column_costs_no_row(read):
    assert len(read("a,b,y\n1,,2\n2,oops,3\n3,4,5\n", Choice(ignore=["b"])).y) == 3


def test_names_that_start_like_comments_or_repeat(read):
    assert read("%C,%Mn,y\n1,2,3\n4,5,6\n").variables == ("%C", "%Mn")
    assert read("x,x,y\n1,2,3\n4,5,6\n").variables == ("x_1", "x_2")


@pytest.mark.parametrize(
    ("choice", "variables", "target"),
    [
        (Choice(target="1"), ("T", "t", "a, b", "y"), "x"),
        (Choice(target="X", ignore=["2-3", "-1"]), ("a, b",), "x"),
        (Choice(columns=["t,T", "a, b"]), ("t", "T", "a, b"), "y"),
        (Choice(sigma="y"), ("x", "T", "t"), "a, b"),
    ],
)
def test_columns_by_name_or_position(read, choice, variables, target):
    data = read('x,T,t,"a, b",y\n1,2,3,4,5\n6,7,8,9,10\n', choice)
    assert (data.variables, data.target) == (variables, target)


def test_weights_and_error_bars(read):
    text = "x,y,w\n1,2,2\n2,3,0.5\n"
    assert read(text, Choice(sigma="w")).weights.tolist() == [0.25, 4]
    assert read(text + "9,9,0\n", Choice(weights="w")).weights.tolist() == [2, 0.5]
    with pytest.raises(InputError, match="line 4, column 'w': an error bar must be above zero"):
        read(text + "9,9,0\n", Choice(sigma="w"))
    with pytest.raises(InputError, match="cannot be negative"):
        read(text + "9,9,-1\n", Choice(weights="w"))


@pytest.mark.parametrize(
    ("content", "option", "value", "first"),
    [
        ("x\ty\n1,250\t2\n2,500\t3\n", "decimal", ",", (1.25, 2)),
        ("x;y\n950;2\n1.250;3\n", "decimal", ",", (950, 2)),
        ("x\ty\n500\t1.000\n600\t1.200\n1.048\t2.096\n", "decimal", ",", (500, 1000)),
        ("x\ty\n500\t1.000\n600\t1.200\n", "decimal", ",", (500, 1000)),
        ("x y\n500 1.000\n1.048 2.096\n", "decimal", ",", (500, 1000)),
        ("x;y\n500;1,000\n600;1,200\n", "decimal", ".", (500, 1000)),
        ("x\ty\n" + "5\t6\n" * 20_000 + "1.048\t6\n", "decimal", ",", (5, 6)),
        ("0,1,2\n5,6,7.5\n", "header", 1, (5, 6, 7.5)),
        ("T,300,400\n5,6,7.5\n6,7,8\n", "header", 1, (5, 6, 7.5)),
        ("x,y\n1,5,2,5\n2,5,3,5\n", "header", 0, (1, 5, 2, 5)),
        ("Rig 4\n1 2\n2 3\n3 5\n", "header", 0, (1, 2)),
        ("x\n1,5\n2,5\n", "separator", ",", (1, 5)),
        (workbook(a=[NAMES, *ROWS], b=[NAMES, *ROWS[1:]]), "sheet", "B", ROWS[1]),
    ],
    ids=range(13),
)
def test_doubt_names_the_option_that_settles_it(read, content, option, value, first):
    with pytest.raises(InputError, match=f"--{option}"):
        read(content)
    assert rows_of(read(content, **{option: value}))[0] == first


def test_another_encoding(read):
    assert read("Тип,y\n1,2\n".encode("cp1251"), encoding="cp1251").variables == ("Тип",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("x,y\n", "no rows"),
        ("x,y\n1,?\n?,2\n", "no rows are left"),
        ("x,y\nca. 1,2\n2,3\n3,4\n", "line 2, column 'x': 'ca. 1' is not a number"),
        ("x,y\n1,2\n2,3\n3,4O\n", "line 4, column 'y': '4O' is not a number"),
        ("x,y\n1,low\n2,low\n3,low\n4,5\n5,6\n", "line 2, column 'y': 'low' is not a number"),
        ("x,y\n5%,2\n6%,3\n0.07,4\n", "'0.07' is not a number"),
        ("x,y\n5 kg,2\n6 kg,3\n7 g,4\n", "'7 g' is not a number"),
        ("x,y\n1,2.1±0.1\n2,3.2±0.2\n", "'2.1±0.1' is not a number"),
        ("x,y,note\n1,2,ok\n1,5,2,ok\n3,4,ok\n", "line 3 has 4 values"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged"),
        ("x;y\n1,5;2\n2.5;3\n3,5;4\n", "line 3, column 'x': '2.5'"),
        ("x,y\n1,2\n2,3,4\n3,4\n", "line 3 has 3 values"),
        ("a b y\n1 2 3\n4 5\n6 7 8\n", "line 3 has 2 values"),
        ('n,x,y\na,1,2\n"b,2,3\nc,3,4\n', "line 3 has an unmatched quote"),
        ("x,z,y\n1,2,\n2,3,\n", "'y', is empty; name the target with --target"),
        ("y\n1\n2\n", "no column of numbers is left"),
        (",".join("1" * 20_000), "limit of 16,384 columns"),
        (("1," * 5000 + "2\n") * 20 + "1\n" * 50_000, "200,000,000 cells"),
        (b"\xef\xbb\xbf", "it is empty"),
        (b"PK\x03\x04 cut short", "damaged"),
        (SAME["Parquet"][:-20], "damaged"),
        (b"\xd0\xcf\x11\xe0", "damaged or locked"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_bad_input_names_the_cause_and_the_place(read, content, message):
    with pytest.raises(InputError, match=f"table.dat: .*{message}"):
        read(content)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(table_module, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        read(CLEAN)


def test_fuzzed_files_give_a_table_or_a_clear_error(read):
    rng = np.random.default_rng(0)
    texts = [text for text in SAME.values() if isinstance(text, str)]
    bits, accepted = [*',;\t \n"#%.?-1ex\0', ""], 0
    for _ in range(150):
        text = texts[rng.integers(len(texts))]
        for at in rng.integers(len(text), size=rng.integers(1, 5)):
            text = text[:at] + bits[rng.integers(len(bits))] + text[at + rng.choice([0, 1, 30]) :]
        try:
            data = read(text, header=[None, None, None, 0, 1, 3][rng.integers(6)])
        except InputError:
            continue
        assert np.isfinite(rows_of(data)).all()
        accepted += 1
    assert accepted > 15


@pytest.mark.parametrize("above", [3, 3000])
def test_hexadecimal_is_no_number_anywhere(read, above):
    with pytest.raises(InputError, match=f"line {above + 2}, column 'y': '0x1F' is not a number"):
        read("x,y\n" + "".join(f"{i},{i * i}\n" for i in range(above)) + "7,0x1F\n")


def test_hexadecimal_is_no_number_among_whole_numbers_with_no_decimal_mark(read):
    with pytest.raises(InputError, match="line 3002, column 'y': '0x1F' is not a number"):
        read("x;y\n" + "".join(f"{i};{i * i}\n" for i in range(3000)) + "7;0x1F\n")


def test_a_probe_outside_the_mesh_has_no_reading(read):
    head = "# Probe 0 (0 0 0)\n# Probe 1 (1 0 0)\n#  Probe  0  1\n#  Time\n"
    assert read(head + "0.1 1 -1e+300\n0.2 2 5\n0.3 4 6\n").y.tolist() == [5, 6]


def test_labels_that_differ_only_in_unicode_form_are_one_group(read):
    rows = "g,x,y\ncaf\u00e9,1,2\ncafe\u0301,2,3\ntea,1,5\ntea,2,7\n"
    assert set(read(rows, Choice(groups=["g"])).labels["g"]) == {"caf\u00e9", "tea"}
