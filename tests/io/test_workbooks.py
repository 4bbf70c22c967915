import datetime
import io
import re
import zipfile

import openpyxl
import pytest
import xlsxwriter
import xlwt

from dimorph import InputError
from dimorph.io.selection import Choice

ROWS = [["T", "x", "y"], [300, 1, 2.5], [None, 2, 4.5], [None, 3, 6.5], [350, 1, 3.5]]


def xlsx(rows, merge=False, value=0):
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        book.add_worksheet("notes").write_formula(0, 0, "=1+1")
        sheet = book.add_worksheet("data")
        if merge:
            sheet.merge_range(1, 0, 3, 0, "")
        for i, row in enumerate(rows):
            for j, cell in enumerate(row):
                sheet.write(i, j, cell, *[None, value] * str(cell).startswith("="))
    return content.getvalue()


def xls(rows, merge):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data", cell_overwrite_ok=True)
    if merge:
        sheet.merge(1, 3, 0, 0)
    for i, row in enumerate(rows):
        for j, cell in enumerate(row):
            sheet.write(i, j, cell)
    book.save(content := io.BytesIO())
    return content.getvalue()


def ods(rows, merge):
    def cell(value):
        if value is None:
            return "<table:covered-table-cell/>" if merge else "<table:table-cell/>"
        span = 'table:number-rows-spanned="3"' * (merge and value == 300)
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        text = f"<text:p>{value}</text:p>"
        return f"<table:table-cell {span} office:value-type={kind}>{text}</table:table-cell>"

    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "manifest")
    )
    body = '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
    body += "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {spaces}/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return content.getvalue()


@pytest.mark.parametrize("save", [xlsx, xls, ods])
def test_each_row_has_the_value_of_a_merged_cell(read, save):
    data = read(save(ROWS, merge=True))
    assert data.X.tolist() == [[300, 1], [300, 2], [300, 3], [350, 1]]
    assert (data.variables, data.y.tolist()) == (("T", "x"), [2.5, 4.5, 6.5, 3.5])
    assert read(save(ROWS, merge=False)).y.tolist() == [2.5, 3.5]


def without_values(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize("save", [xlsx, without_values])
def test_formulas_that_were_never_calculated(read, save):
    content = save([["x", "z", "y"], *([i, i * i, f"=2*A{i}"] for i in range(2, 7))])
    with pytest.raises(InputError, match="row 2, column 'y': its formula was never calculated"):
        read(content)
    assert read(content, Choice(ignore=["y"])).target == "z"
    rows = [["id", "x", "y"], ["a", 1, 2], ["b", 2, 5], ["c", 4, 6]]
    assert len(read(save([*rows, ["Total", "=SUM(B2:B4)", "=SUM(C2:C4)"]])).y) == 3


def test_formulas_with_values(read):
    assert read(xlsx([["x", "y"], [1, "=A2*0+7"], [2, "=7"]], value=7)).y.tolist() == [7, 7]


def test_uncalculated_formulas_in_xml_with_prefixes(read):
    plain = without_values([["x", "z", "y"], *([i, i * i, f"=2*A{i}"] for i in range(2, 7))])
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in (source := zipfile.ZipFile(io.BytesIO(plain))).namelist():
            xml = source.read(name)
            if "worksheets/" in name:
                xml = re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x=")
            archive.writestr(name, xml.replace(b"><x:f", b">\n <x:f"))
    with pytest.raises(InputError, match="row 2, column 'y': its formula was never calculated"):
        read(content.getvalue())


def test_durations_and_clock_times_count_in_seconds(read):
    rows = [[datetime.timedelta(hours=13 * i, seconds=0.5), datetime.time(9, i), i] for i in (1, 2)]
    data = read(without_values([["age", "clock", "y"], *rows]))
    assert data.X.tolist() == [[46800.5, 32460], [93600.5, 32520]]
    assert read("t,y\n0:00:30,1\n26:01:00,2\n").X.tolist() == [[30], [93660]]
    assert read("t,x,y\n0:00:30,5,1\n0:01:00,6,2\n").variables == ("x",)
