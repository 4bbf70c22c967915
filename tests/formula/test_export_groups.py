"""Formulas that depend on a group, two in one file, are run in each language."""

import shutil
import subprocess
import sys

import numpy as np
import openpyxl
import pytest

from dimorph import Formula
from dimorph.formula.grouped import Groups
from dimorph.formula.several import export_several

STATES = ["treated", "Treated", "t*", "", 'it\'s "q" $x \\n ??/ */ %', "é 温度", "long one " * 20]
GROUPS = Groups(("the state", "end"), tuple((s, n) for s in STATES for n in ("1", "2.5")))
LEVELS = np.linspace(-3, 1 / 3, len(GROUPS.labels))
BY_BOTH = Formula.parse("min(group*x, 9)/(0.5 + sqrt(x)) - c**2", ["x", "c1", "group", "c"])
BY_BOTH = BY_BOTH.with_groups({"group": (GROUPS, LEVELS), "c": (GROUPS, LEVELS[::-1])})
ENDS = Groups(("end",), (("1",), ("2.5",)))
BY_NUMBER = Formula.parse("k", ["x", "c1", "k"]).with_groups({"k": (ENDS, [-7, 1e-30])})
FORMULAS = {"T": BY_BOTH, "T_min": BY_NUMBER, "a b": Formula.parse("sqrt(x)", ["x", "c1"])}
ROWS = [(k + 0.25, *labels) for k, labels in enumerate(GROUPS.labels)][::-1]
x, states, ends = zip(*ROWS, strict=True)
EXPECTED = np.array([f({"x": x, "the state": states, "end": ends}) for f in FORMULAS.values()])
CALLS = ["law_T({x}, {x}, {state}, {end})", "law_T_min_({x}, {x}, {end})", "law_a_b({x}, {x})"]


def exported(language):
    return export_several(FORMULAS, language, "law")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def numbers_from(folder, files, *commands):
    """A program reads its labels from a file, so that the test quotes nothing."""
    files = files | {"rows.txt": "".join(f"{value}\n" for row in ROWS for value in row)}
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    for command in commands:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[:3000]
    return np.array(done.stdout.split(), float)


def assert_right(values):
    """Each row's three values, and then NaN for an unknown group."""
    np.testing.assert_allclose(values, [*EXPECTED.T.ravel(), np.nan], rtol=1e-14)


@pytest.mark.parametrize(
    "language",
    ["python", *(pytest.param(own, marks=pytest.mark.heavy) for own in ("torch", "jax"))],
)
def test_python(language):
    code = {"x": np.array(x), "state": states, "end": np.array(ends, float)}
    exec(exported(language), code)
    values = [eval(call.format(x="x", state="state", end="end"), code).tolist() for call in CALLS]
    np.testing.assert_allclose(values, EXPECTED, rtol=1e-14)
    assert code["law_T_min_"](0, 0, 1).tolist() == -7
    with pytest.raises(KeyError, match="TREATED"):
        code["law_T"](1.0, 1.0, "TREATED", 1)
    if language == "torch":
        assert code["law_T"].constants.tolist() == list(BY_BOTH.constants)
        code["law_T_min_"](0, 0, [1, 1, 2.5]).sum().backward()
        assert code["law_T_min_"].constants.grad.tolist() == [2, 1]
    if language == "jax":
        jax = sys.modules["jax"]
        total = jax.jit(jax.grad(lambda c: code["law_T_min_"](0, 0, [1, 1, 2.5], c).sum()))
        assert total(code["law_T_min__constants"]).tolist() == [2, 1]


@needs("g++")
@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++"]], ids=["c", "c++"])
def test_c(tmp_path, compiler):
    calls = ", ".join(CALLS).format(x="atof(s[0])", state="s[1]", end="s[2]")
    main = f"""#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>
    int main(void) {{
        FILE *file = fopen("rows.txt", "r");
        char s[3][300];
        for (int k = 0; fgets(s[k % 3], 300, file); k++) {{
            *strchr(s[k % 3], 10) = 0;
            if (k % 3 == 2) printf("%.17g %.17g %.17g\\n", {calls});
        }}
        printf("%g", law_T(1, 1, "treat", "1"));
    }}"""
    build = [*compiler, "-Wall", "-Wextra", "-pedantic", "-Werror", "all.c", "-lm", "-o", "all"]
    files = {"all.c": exported("c") + main}
    assert_right(numbers_from(tmp_path, files, build, [tmp_path / "all"]))


@needs("gcc")
def test_a_target_never_takes_the_name_of_another_ones_helper(tmp_path):
    outputs = {"T": Formula.parse("mod(x, 2)"), "T_mod": Formula.parse("2*x")}
    main = '#include <stdio.h>\nint main(void) { printf("%g %g", law_T(5), law_T_mod_(5)); }'
    files = {"all.c": export_several(outputs, "c", "law") + main}
    build = ["gcc", "all.c", "-lm", "-o", "all"]
    assert numbers_from(tmp_path, files, build, [tmp_path / "all"]).tolist() == [1, 10]


@needs("gfortran")
def test_fortran(tmp_path):
    main = f"""program all
    use dimorph_law_T; use dimorph_law_T_min_; use dimorph_law_a_b
    double precision :: x; character(300) :: a, b; integer :: k
    open(9, file='rows.txt')
    do k = 1, {len(ROWS)}
    read(9, *) x; read(9, '(a)') a, b
    print *, {", ".join(CALLS).format(x="x", state="a", end="b")}
    end do
    print *, law_T(x, x, 'treat', '1')
    end program"""
    build = ["gfortran", "-std=f2008", "-Wall", "-Wextra", "-Werror", "all.f90", "-o", "all"]
    files = {"all.f90": exported("fortran") + main}
    assert_right(numbers_from(tmp_path, files, build, [tmp_path / "all"]))


@pytest.mark.heavy
def test_julia(tmp_path):
    calls = ", ".join(CALLS).format(x="x", state="a", end="parse(Float64, b)")
    main = f"""for (t, a, b) in Iterators.partition(readlines("rows.txt"), 3)
        x = parse(Float64, t); foreach(println, ({calls}))
    end
    try law_T(1, 1, "treat", 1) catch fault; fault isa KeyError && println(NaN) end"""
    command = ["julia", "--startup-file=no", "--compile=min", "all.jl"]
    assert_right(numbers_from(tmp_path, {"all.jl": exported("julia") + main}, command))


@pytest.mark.heavy
def test_matlab(tmp_path):
    main = """rows = reshape(regexp(fileread('rows.txt'), '\\n', 'split')(1:end-1), 3, [])';
    x = str2double(rows(:, 1));
    warning('error', 'Octave:language-extension'); nargin('law');
    warning('off', 'Octave:language-extension');
    [a, b, c] = law(x, x, rows(:, 2), str2double(rows(:, 3)));
    assert(law(x(end), 0, 'treated', '1'), a(end));
    fprintf('%.17g\\n', [a, b, c]');
    try law(1, 1, 'treat', 1); catch fault; disp(NaN(any(strfind(fault.message, 'groups')))); end"""
    files = {"law.m": exported("matlab"), "main.m": main}
    assert_right(numbers_from(tmp_path, files, ["octave-cli", "--norc", "--quiet", "main.m"]))


@needs("soffice")
def test_spreadsheet(tmp_path):
    book = openpyxl.Workbook()
    for k, (value, state, end) in enumerate([*ROWS, (1, "TREATED", "1")]):
        sheet = book.create_sheet(str(k))
        sheet.append(["x", "c1", "the state", "end"])
        sheet.append([value, 0, state, float(end), *exported("excel").split("\t")])
    book.save(tmp_path / "in.xlsx")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "out"]
    subprocess.run([*command, "in.xlsx"], cwd=tmp_path, capture_output=True, check=True)
    *sheets, unknown = openpyxl.load_workbook(tmp_path / "out" / "in.xlsx", data_only=True)
    values = [[cell.value for cell in sheet[2][4:]] for sheet in sheets[1:]]
    np.testing.assert_allclose(values, EXPECTED.T, rtol=1e-13)
    assert unknown["E2"].value == "#DIV/0!"


@needs("pdflatex")
def test_latex(tmp_path):
    equations = exported("latex").replace("温", "a").replace("度", "b")  # pdflatex has no such font
    assert r"\left\{\begin{array}{ll} -7 & \mathrm{1} \\ {10}^{-30} & \mathrm{2.5}" in equations
    body = rf"$\begin{{array}}{{l}} {equations} \end{{array}}$"
    text = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "all.tex").write_text(text, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "all.tex"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
