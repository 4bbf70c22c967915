"""Each export is compiled or run, and compared with the formula's own values."""

import ast
import re
import shutil
import subprocess
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pytest

from dimorph import Formula, InputError
from dimorph.formula.evaluate import evaluate, expanded, operate
from dimorph.formula.export.excel import cell
from dimorph.formula.export.mathml import to_mathml
from dimorph.formula.operators import COMPARISONS, OPERATORS, arity
from dimorph.formula.tree import call, fold, variable, walk

X = np.vstack(
    [
        np.random.default_rng(0).uniform(0.1, 1, (3, 5)),
        np.random.default_rng(1).normal(0, 2, (3, 5)),
        [[-8, 2, -1, 3, 27], [1, 2, 0, -2, -3]],
    ]
)
TRAPS = [
    "1/2*a + 7/2",
    "-a**2 + (-a)**2 - (-(2))**2",
    "(-2)**b + a**(-3) + a**b + pow(a, 2) + a**(-1)*b**100",
    "2**b**c - (2**b)**c",
    "c**c + 2*c**0 - c**(a - 1)",
    "a - (b - c) - d/(b*e) - a*(-b) - (-(-a))",
    "cbrt(a)**2/cbrt(e)",
    "min(sqrt(a), b) + max(b, log(e))",
    "max(sqrt(a), b) + min(b, log(e))",
    "a + sqrt(-1)",
    "sin(atan(log(a)))",
    "cos(atan(log(a)))",
    "atan(a + 1/0) + 1e-320*b + a/1e308",
    "sign(a)*sinh(b) + cosh(c)*erf(d) + sign(log(e))",
    "f(f(a + b)) - g(c, 0) + g(2, d) where f(a) = 1/(1 + exp(-a))**2; g(b, a) = f(b) + atan(1/a)",
    "where(a > 0.6, 2*b, b**2) - where(2*c <= d, sqrt(d - 2*c), log(2*c - d))",
    "(a < b)*(log(c) >= 0) - 2**(a > 1) + where(sqrt(e), 1, 2) + where(1 > 2, d, 3)",
    "f(a, 1) + f(0, b + c) where f(a, b) = where(0 < a < b, a, -b)",
    "floor(a)/round(b + 0.1) + mod(c, -0.7) + mod(7, d) + atan(mod(e, 0))",
    "a/0 + 30000000000*b",
    "0.30000000000000004*a",
    " + ".join(f"{k}.0625*sin(a*{k} - b)" for k in range(150)),
]
# Ties, halves and whole multiples, of both signs. On the last two rows every step is exact.
ON_THE_EDGE = [
    Formula.parse(text, list("abcde")).tree
    for text in (
        *(f"where(b {op} 2, 1, 5) + 10*(c {op} -1) + 100*(log(a) {op} 0)" for op in COMPARISONS),
        *(f"round({x}/2) + 100*floor({x}/2) + 10000*round({x} - 0.5)" for x in "acde"),
        *(f"mod({x}, 2) + 10*mod({x}, -3) + 100*mod(-4, {x})" for x in "acde"),
    )
]
C_FLAGS = "-O2 -Wall -Wextra -Wshadow -Wconversion -pedantic -Werror"
FORTRAN_FLAGS = "-std=f2008 -O1 -Wall -Wextra -Wconversion -pedantic -Werror"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
def cases(formulas):
    edges = [Formula(tree, tuple("abcde")) for tree in ON_THE_EDGE]
    return [*(Formula.parse(text, list("abcde")) for text in TRAPS), *edges, *formulas]


def shaken(formula, rng):
    """The values, with each operation off by a few units in the last place."""

    def value(node, args):
        if not args:
            return evaluate(node, X.T)
        return operate(node.op, args) * (1 + rng.uniform(-1e-15, 1e-15, len(X)))

    return fold(expanded(formula.tree, 10**5), value)


def assert_agree(cases, results, finite_only=False):
    """To rounding: within 30 times the change that rounding errors make at that row."""
    rng, compared = np.random.default_rng(0), 0
    for formula, got in zip(cases, np.reshape(results, (-1, len(X))), strict=True):
        expected = formula(X)
        with np.errstate(all="ignore"):
            others = np.array([shaken(formula, rng) for _ in range(8)])
            if formula.tree in ON_THE_EDGE:
                others[:, -2:] = expected[-2:]
            spread = abs(others - expected).max(axis=0)
            stable = np.where(
                np.isfinite(expected),
                spread < 1e-6 * (1 + abs(expected)),
                np.isclose(others, expected, equal_nan=True).all(axis=0),
            )
            if finite_only:
                stable &= _in_a_spreadsheets_range(formula)
            close = abs(got - expected) <= 30 * spread + 1e-14 * abs(expected) + 1e-300
        same = close | (got == expected) | (np.isnan(got) & np.isnan(expected))
        assert same[stable].all(), f"{formula} gives {got}, not {expected}"
        compared += stable.sum()
    assert compared > (0.55 if finite_only else 0.95) * len(cases) * len(X)


def _in_a_spreadsheets_range(formula):
    """A spreadsheet has no infinity or NaN to carry through a formula, nor subnormal numbers."""
    rows = np.ones(len(X), dtype=bool)
    for node in walk(expanded(formula.tree, 10**5)):
        values = evaluate(node, X.T)
        rows &= np.isfinite(values)
        if node.op == "pow":
            rows &= (abs(values) > 1e-300) | (evaluate(node.args[0], X.T) == 0)
        if node.op in ("sin", "cos", "tan"):  # it refuses huge angles
            rows &= abs(evaluate(node.args[0], X.T)) < 2**27
    return rows


def run(folder, command):
    done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout


def test_python(cases):
    results = []
    for formula in cases:
        namespace = {}
        exec(formula.export("python"), namespace)
        with np.errstate(all="ignore"):
            results.append(namespace["formula"](*X.T))
            whole = namespace["formula"](*map(int, X[-1]))  # Python's own integers
        assert np.isnan(whole) == np.isnan(results[-1][-1])
    assert_agree(cases, results)


@needs("gcc")
@pytest.mark.parametrize("standard", ["c99", "gnu17"])
def test_c(cases, tmp_path, standard):
    rows = ",".join("{" + ",".join(map(float.hex, row)) + "}" for row in X.tolist())
    source = "".join(formula.export("c", f"f{i}_") for i, formula in enumerate(cases))
    source += f"""#include <stdio.h>
    int main(void) {{
        double (*f[])(double, double, double, double, double) = {{
            {", ".join(f"f{i}_" for i in range(len(cases)))}}};
        double x[][5] = {{{rows}}};
        for (int i = 0; i < {len(cases)}; i++)
            for (int r = 0; r < {len(X)}; r++)
                printf("%.17g\\n", f[i](x[r][0], x[r][1], x[r][2], x[r][3], x[r][4]));
    }}"""
    (tmp_path / "all.c").write_text(source, encoding="utf-8")
    run(tmp_path, f"gcc -std={standard} {C_FLAGS} all.c -lm -o all")
    output = subprocess.check_output(tmp_path / "all", text=True)
    assert_agree(cases, np.array(output.split(), dtype=float))


@needs("gfortran")
def test_fortran(cases, tmp_path):
    modules = [
        re.sub("module dimorph_formula$", f"module m{i}", formula.export("fortran"), flags=re.M)
        for i, formula in enumerate(cases)
    ]
    line = "print '(es26.17e3)', formula(x(1, :), x(2, :), x(3, :), x(4, :), x(5, :))"
    blocks = "".join(f"block\nuse m{i}\n{line}\nend block\n" for i in range(len(cases)))
    main = f"program all\ndouble precision :: x(5, {len(X)})\nread *, x\n{blocks}end program\n"
    (tmp_path / "all.f90").write_text("".join(modules) + main, encoding="utf-8")
    run(tmp_path, f"gfortran {FORTRAN_FLAGS} all.f90 -o all")
    data = " ".join(map(repr, X.ravel().tolist())) + "\n"
    output = subprocess.check_output(tmp_path / "all", input=data, text=True)
    assert_agree(cases, np.array(output.split(), dtype=float))


def in_python(formula, language, name="formula"):
    namespace = {}
    exec(formula.export(language, name), namespace)
    return namespace


def slopes(formula, x):
    """Of the sum over the rows, with each constant and each input, by central differences."""

    def along(step):
        moves = iter(step)

        def moved(node, args):
            factor = 1 + next(moves) if node.op == "constant" else 1
            return node._replace(args=tuple(args), value=node.value * factor)

        return evaluate(fold(formula.tree, moved), [x + step[-1]]).sum()

    steps = 1e-6 * np.eye(len(formula.constants) + 1)
    return np.array([along(h) - along(-h) for h in steps]) / 2e-6 / [*formula.constants, 1]


SMOOTH = [
    *(f"1.5*{op}(0.3*x + 0.61)" for op, own in OPERATORS.items() if own.arity == 1 and op != "neg"),
    "where(x > 0.25, 2.5*x, mod(1.3*x + 0.2, 0.7))",
    *(f"{op}(2.1 - x, 1.3 + x)/1.7" for op in ("pow", "min", "max")),
    "where(x > 0.1, 2.5*sqrt(x), 0.1)",
    "where(x > -0.5, where(x < 0.2, 1.5*x, log(1.3*x)), 0.7/x)",
    "f(1.5*log(x), x) where f(a, b) = where(b > 0.25, a**2, b)",
    "1.5*cbrt(x - 3) - abs(x)**2.5",
    "f(0.7*x) where f(a) = min(2, a)**5/(1 + exp(-a))",
]
AROUND_ZERO = np.array([-1.0, 0.0, 0.5])


@pytest.mark.heavy
def test_torch(cases):
    import torch

    results = [in_python(f, "torch")["formula"](*X.T).detach().numpy() for f in cases]
    assert_agree(cases, results)
    for formula in map(Formula.parse, SMOOTH):
        module = in_python(formula, "torch")["formula"]
        x = torch.tensor(AROUND_ZERO, requires_grad=True)
        module(x).sum().backward()
        gradient = [*module.constants.grad, x.grad.sum()]
        np.testing.assert_allclose(gradient, slopes(formula, AROUND_ZERO), atol=1e-6)
        assert module.float()(x).dtype == torch.float32


@pytest.mark.heavy
def test_torch_trains_the_constants_but_no_whole_exponent():
    import torch

    module = in_python(Formula.parse("1*x**4 + f(x, 5)/9 where f(a, n) = a**n"), "torch")["formula"]
    x, optimizer = torch.linspace(-2, 2, 9), torch.optim.LBFGS(module.parameters(), max_iter=99)

    def loss():
        optimizer.zero_grad()
        (error := (module(x) - 3 * x**4 - x**5 / 8).square().sum()).backward()
        return error

    optimizer.step(loss)
    assert module.constants.tolist() == pytest.approx([3, 8], rel=1e-3)


@pytest.mark.heavy
def test_jax(cases):
    import jax

    assert_agree(cases, [in_python(formula, "jax")["formula"](*X.T) for formula in cases])
    for formula in map(Formula.parse, SMOOTH):
        code = in_python(formula, "jax", "law")
        gradient = jax.jit(jax.grad(lambda c, x, f=code["law"]: f(x, c).sum(), (0, 1)))
        by_constant, by_x = gradient(code["law_constants"], AROUND_ZERO)
        np.testing.assert_allclose(
            [*by_constant, by_x.sum()], slopes(formula, AROUND_ZERO), atol=1e-6
        )


def in_julia(folder, sources, calls):
    lines = [*sources, *(f"foreach(println, {call})" for call in calls)]
    (folder / "all.jl").write_text("\n".join(lines), encoding="utf-8")
    return np.array(run(folder, "julia --startup-file=no --compile=min all.jl").split(), float)


def in_octave(folder, sources, calls):
    for source in sources:
        name = re.match(r"function \w+ = (\w+)", source)[1]
        (folder / f"{name}.m").write_text(source, encoding="utf-8")
    lines = [f"r_ = {call}; assert(isreal(r_)); fprintf('%.17g\\n', r_);" for call in calls]
    # This refuses the syntax that Octave has and MATLAB lacks.
    strict = [f"nargin('{path.stem}');" for path in folder.glob("*.m")]
    state = "warning('{}', 'Octave:language-extension');".format
    script = "\n".join([state("error"), *strict, state("off"), *lines])
    (folder / "all_.m").write_text(script, encoding="utf-8")
    return np.array(run(folder, "octave-cli --norc --quiet all_.m").split(), float)


SCRIPTS = [("julia", in_julia, "."), ("matlab", in_octave, "")]


@pytest.mark.heavy
@pytest.mark.parametrize(("language", "runner", "each"), SCRIPTS, ids=["julia", "matlab"])
def test_julia_and_matlab(cases, tmp_path, language, runner, each):
    sources = [formula.export(language, f"f{i}_") for i, formula in enumerate(cases)]
    columns = ", ".join(map(str, X.T.tolist()))
    calls = [f"f{i}_{each}({columns})" for i in range(len(cases))]
    assert_agree(cases, runner(tmp_path, sources, calls))


@pytest.mark.heavy
@pytest.mark.parametrize("language", ["torch", "jax", "julia", "matlab"])
def test_each_operator_at_the_edges_of_its_domain(tmp_path, language):
    edges = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 800, 1e300, -1e300, np.inf, -np.inf, np.nan]
    grid = np.reshape(np.meshgrid(edges, edges), (2, -1))
    trees = [call(op, *map(variable, (0, 1, 0)[: own.arity])) for op, own in OPERATORS.items()]
    formulas = [Formula(tree, ("a", "b")) for tree in trees]
    formulas.append(Formula.parse("1/sign(a) + 0*b"))
    if language in ("torch", "jax"):
        results = [in_python(f, language)["formula"](*grid).tolist() for f in formulas]
    else:
        _, runner, each = next(script for script in SCRIPTS if script[0] == language)
        columns = str(grid.tolist())[1:-1].replace("inf", "Inf").replace("nan", "NaN")
        sources = [formula.export(language, f"f{i}_") for i, formula in enumerate(formulas)]
        results = runner(
            tmp_path, sources, [f"f{i}_{each}({columns})" for i in range(len(sources))]
        )
    for formula, got in zip(formulas, np.reshape(results, (len(formulas), -1)), strict=True):
        np.testing.assert_allclose(got, formula(grid.T), rtol=1e-12, err_msg=str(formula))


@pytest.mark.heavy
@pytest.mark.parametrize("language", ["torch", "jax", "julia", "matlab"])
def test_any_word_of_an_export_may_name_a_column_or_is_refused_as_the_function(tmp_path, language):
    text = "min(2, x)**x + where(x > 0, mod(x, 3), 1) + " + " + ".join(
        f"{op}(x)" for op in OPERATORS if arity(op) == 1
    )
    formula = Formula.parse(text.replace("neg", "-"))
    code = formula.export(language) + Formula.parse("2", ["x"]).export(language)
    words = sorted({*re.findall(r"\b[A-Za-z]\w*", code)} - {"x"})
    wide = Formula.parse(f"{formula} + " + " + ".join(f"`{word}`" for word in words))
    names = list(accepted(language, words))
    sources = [wide.export(language, "wide"), *(formula.export(language, name) for name in names)]
    calls = [f"wide({'0.5, ' * len(words)}0.5)", *(f"{name}(0.5)" for name in names)]
    if language in ("torch", "jax"):
        results = []
        for source, own in zip(sources, calls, strict=True):
            exec(f"{source}result_ = {own}.item()", namespace := {})
            results.append(namespace["result_"])
    else:
        results = (in_julia if language == "julia" else in_octave)(tmp_path, sources, calls)
    expected = [formula(0.5) + 0.5 * len(words), *[formula(0.5)] * len(names)]
    np.testing.assert_allclose(results, expected)


@pytest.mark.parametrize("language", ["torch", "jax"])
def test_names_stay_text_in_the_python_of_other_libraries(cases, language):
    for formula in cases:
        nodes = list(ast.walk(ast.parse(formula.export(language))))
        assert {node.value for node in nodes if isinstance(getattr(node, "value", 0), str)} <= {
            "jax_enable_x64"
        }
        counts = [len(node.args.args) for node in nodes if isinstance(node, ast.FunctionDef)]
        assert max(counts) == 1 + len(formula.variables)


def test_matlab_is_never_nested_past_its_limit():
    code = Formula.parse("sin(" * 200 + "x" + ")" * 200).export("matlab")
    assert np.cumsum([(c == "(") - (c == ")") for c in code]).max() <= 32


@needs("soffice")
def test_spreadsheet(cases, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(list("abcde"))
    for line, row in enumerate(X.tolist(), 2):
        cells = [re.sub(r"\b([A-E])2\b", rf"\g<1>{line}", f.export("excel")) for f in cases]
        book.active.append(row + cells)
    book.save(tmp_path / "in.xlsx")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    run(tmp_path, f"soffice {profile} --headless --convert-to xlsx --outdir out in.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out" / "in.xlsx", data_only=True).active
    columns = sheet.iter_cols(min_col=6, min_row=2, values_only=True)
    results = [[np.nan if isinstance(v, str) else v for v in column] for column in columns]
    assert_agree(cases, np.array(results, dtype=float), finite_only=True)


@needs("pdflatex")
def test_latex_compiles_with_no_package(cases, tmp_path):
    # pdflatex has no Chinese font.
    lines = [f"${f.export('latex')}$\n" for f in cases if "温度" not in f.used_variables]
    text = "\n".join([r"\documentclass{article}\begin{document}", *lines, r"\end{document}"])
    (tmp_path / "all.tex").write_text(text, encoding="utf-8")
    run(tmp_path, "pdflatex -halt-on-error -interaction=batchmode all.tex")


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("1.5e-6*rho/x0", r"\frac{1.5 \times {10}^{-6} \cdot \rho}{x_{0}}"),
        ("-(a + b)*(-2)**c", r"-\left(a + b\right) \cdot {\left(-2\right)}^{c}"),
        ("a - (b - c) + (-2)*a", r"a - \left(b - c\right) - 2 \cdot a"),
        ("(a/b)**2*`y+`**3", r"{\left(\frac{a}{b}\right)}^{2} \cdot {y^{+}}^{3}"),
        ("pi*log(`Δp [Pa]`)", r"\pi \cdot \ln\left(\mathrm{{\Delta}p\ [Pa]}\right)"),
        ("gamma - γ", r"\mathrm{gamma} - \mathrm{{\gamma}}"),
        ("log_Re/Re_tau", r"\frac{\mathrm{log\_Re}}{\mathrm{Re}_{\tau}}"),
        (
            "where(a >= 0.6, floor(b), (a < b))",
            r"\left\{\begin{array}{ll} \left\lfloor b\right\rfloor  & \mathrm{if}\ a \geq 0.6 \\ "
            r"{\left[a < b\right]} & \mathrm{otherwise} \end{array}\right.",
        ),
        ("2*`a-b`", r"2 \cdot \mathrm{[a{-}b]}"),
    ],
)
def test_latex(text, latex):
    assert Formula.parse(text).export("latex") == latex


def test_mathml_holds_names_as_text(formulas):
    for formula in formulas:
        markup = to_mathml(formula.tree, formula.variables, "<b>y</b>").replace("<wbr>", "")
        assert all(node.tag[0] == "m" for node in ElementTree.fromstring(f"<m>{markup}</m>").iter())


def test_breaking_mathml_into_lines_changes_no_symbol(formulas):
    for formula in formulas:
        broken = to_mathml(formula.tree, formula.variables, "y")
        whole = to_mathml(call("abs", formula.tree), formula.variables, "y")
        inside, _, definitions = re.sub("<.*?>", "", whole)[3:].rpartition("|")
        assert re.sub("<.*?>", "", broken)[2:] == inside + definitions


def test_legal_names_are_kept_and_others_are_explained():
    formula = Formula.parse("T*t", ["y+", "y_plus", "T", "t", "lambda"])
    assert "def f(y_plus_2, y_plus, T, t, lambda_2):" in formula.export("python", "f")
    fortran = formula.export("fortran")
    assert "module dimorph_formula" in fortran
    assert "formula(y_plus_2, y_plus, T, t_2, lambda)" in fortran
    assert "! t_2 is the column 't'" in fortran


def accepted(language, names):
    """The export under each of these names that is not refused."""
    sources = {}
    for name in sorted(set(names)):
        with suppress(InputError):
            sources[name] = Formula.parse("0.5*x").export(language, name)
    return sources


@needs("g++")
@pytest.mark.parametrize("compiler", ["gcc -std=gnu17", "gcc -std=c2x", "g++ -std=gnu++20"])
def test_no_name_that_the_c_compiler_knows_breaks_the_export(tmp_path, compiler):
    headers = ["math", "complex", "ctype", "fenv", "stdio", "stdlib", "string", "wctype"]
    (tmp_path / "all.c").write_text("".join(f"#include <{name}.h>\n" for name in headers))
    known = run(tmp_path, f"{compiler} -E -dD all.c")
    names = sorted(set(re.findall(r"\b[A-Za-z]\w*", known)))
    sources = accepted("c", names)
    assert len(sources) > 200 and "lround" in names
    # Under a built-in's name, the compiler could work out a call with its own function.
    builtin = "#if __has_builtin({0}) && __has_builtin(__builtin_{0})\n#error {0}\n#endif\n".format
    checks = "".join(map(builtin, sources))
    as_columns = Formula.parse("1", names).export("c", "as_columns")
    (tmp_path / "all.c").write_text(checks + as_columns + "".join(sources.values()))
    run(tmp_path, f"{compiler} -Wall -Wextra -Werror -fsyntax-only all.c")


@needs("gfortran")
def test_fortran_takes_its_keywords_as_names_and_refuses_its_intrinsics(tmp_path):
    keywords = "end if do data function module contains double result use private elemental in c"
    intrinsics = "bessel_j0 dsqrt Float idnint matmul maxval merge not present trim cpu_time"
    sources = accepted("fortran", f"{keywords} {intrinsics}".split())
    assert sorted(sources) == sorted(keywords.split())
    modules = [text.replace("dimorph_formula", f"m_{name}") for name, text in sources.items()]
    (tmp_path / "all.f90").write_text("".join(modules))
    run(tmp_path, f"gfortran {FORTRAN_FLAGS} -fsyntax-only all.f90")


def test_python_takes_the_name_of_anything_that_it_uses_or_refuses_it():
    formula = Formula.parse("erf(x) + abs(x)")
    words = re.findall(r"\w+", formula.export("python"))
    for name in accepted("python", [*words, "float", "print"]):
        namespace = {}
        exec(formula.export("python", name) + formula.export("python", "second"), namespace)
        assert namespace[name](0.5) == namespace["second"](0.5) == pytest.approx(formula(0.5))


@pytest.mark.parametrize(
    ("text", "excel"),
    [
        ("a**b", "=IF(B2=0,1,A2^B2)"),
        ("-a**(b - 1)", "=-IF(B2-1=0,1,A2^(B2-1))"),
        ("0**a + b**0 + 0**0", "=IF(A2=0,1,0^A2)+IF(0=0,1,B2^0)+1"),
        ("where(a > 0.6, 2*b, b**2)", "=IF(A2>0.6,2*B2,B2^2)"),
        ("2**a*b**0.2", "=2^A2*B2^0.2"),
    ],
)
def test_excel_never_meets_zero_to_the_zeroth(text, excel):
    """Excel makes it an error. LibreOffice does not, so running it there would show nothing."""
    assert Formula.parse(text).export("excel") == excel


def test_spreadsheet_columns_go_past_z():
    assert [cell(j) for j in (0, 25, 26, 701, 702)] == ["A2", "Z2", "AA2", "ZZ2", "AAA2"]


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("x", ["rust"], "choose from"),
        ("x", ["c", "f(); g"], "use a letter"),
        ("x", ["c", "gamma"], "library"),
        ("x", ["python", "class"], "reserves"),
        ("x", ["fortran", "SIN"], "intrinsic"),
        ("x", ["c", "lround"], "library"),
        ("x", ["c", "std"], "library"),
        ("cbrt(" * 60 + "x" + ")" * 60, ["excel"], "8,192"),
        ("sin(" * 65 + "x" + ")" * 65, ["excel"], "64 nested"),
    ],
    ids=range(9),
)
def test_what_cannot_be_exported_is_refused(text, arguments, message):
    with pytest.raises(InputError, match=message):
        Formula.parse(text).export(*arguments)


@pytest.mark.parametrize("language", ["python", "c", "torch", "jax", "latex", "excel"])
def test_no_export_adds_a_negative_number(language):
    code = Formula.parse("f(x) + (-0.8)*x where f(a) = exp(a + (-0.3))").export(language)
    assert "0.8" in code and "0.3" in code and not re.search(r"[(\[]-0\.", code)
