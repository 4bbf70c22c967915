"""A function file for MATLAB and Octave, for numbers or arrays."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby

from dimorph.formula.export.code import Lookup, Names, Source, wrap
from dimorph.formula.export.reserved import MATLAB_WORDS
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import Node

# MATLAB turns complex where NumPy gives NaN, and its min and max skip a NaN. Its halves round
# away from zero, and its mod takes a near multiple for a multiple, hence the long division.
_HELPERS = {
    "sqrt": "a(a < 0) = NaN;\nc = sqrt(a);",
    "log": "a(a < 0) = NaN;\nc = log(a);",
    "asin": "a(abs(a) > 1) = NaN;\nc = asin(a);",
    "acos": "a(abs(a) > 1) = NaN;\nc = acos(a);",
    "min": "c = min(a, b);\nc(isnan(a) | isnan(b)) = NaN;",
    "max": "c = max(a, b);\nc(isnan(a) | isnan(b)) = NaN;",
    "round": "c = round(a);\nhalf = abs(c - a) == 0.5;\nc(half) = 2*round(a(half)/2);",
    "mod": """\
whole = ones(size(a + b));
a = a.*whole;
b = b.*whole;
c = abs(a);
c(isinf(a) | ~(abs(b) > 0)) = NaN;
[digits, ~] = log2(abs(b));
k = c >= abs(b);
while any(k(:))
    [~, e] = log2(c(k));
    step = 2*digits(k).*2.^(e - 1);
    c(k) = c(k) - step./(1 + (step > c(k)));
    k = c >= abs(b);
end
k = c > 0 & (a < 0) ~= (b < 0);
c(k) = abs(b(k)) - c(k);
c = c.*sign(b);""",
    "where": """\
c = NaN(size(first + a + b));
whole = true(size(c));
a = a.*whole;
b = b.*whole;
c(first & whole) = a(first & whole);
c(second & whole) = b(second & whole);""",
    "pow": """\
c = abs(a).^b.*(1 - 2*((a < 0 | 1./a < 0) & abs(rem(b, 2)) == 1));
c(a < 0 & ~isinf(a) & b ~= round(b)) = NaN;
c(a == 1 | b == 0) = 1;""",
}
_FORMS = {op: f"real_{op}" for op in _HELPERS} | {"cbrt": "nthroot({}, 3)"}
_LABEL_OF = """function a = label_of(a)
    if isnumeric(a)
        a = arrayfun(@mat2str, a, 'UniformOutput', false);
    elseif ~ischar(a)
        a = cellstr(a);
    end
end
"""


class Matlab(Source):
    reserved = (*MATLAB_WORDS.split(), *OPERATORS, *_FORMS.values())
    suffixes, forms = ("group",), _FORMS
    point, comment = "", "    %"

    def write(self, tree: Node) -> str:
        result, output, group = self.expression(tree), self.names.new("value"), self.group
        if self.numbers and not (self.used or self.labels):
            result = f"{result}*ones(size({self.numbers[0]}))"
        statements, functions = [f"{used} = double({used});" for used in self.used], []
        if self.labels:
            statements.append(f"{group} = {self.name}_group({', '.join(self.labels)});")
            functions += [_group_function(f"{self.name}_group", self.lookup), _LABEL_OF]
        for constant, row in zip(self.looked_up, self.lookup.values, strict=True):
            statements.append(f"{constant} = [{self.listed(row)}];")
            statements.append(f"{constant} = reshape({constant}({group}), size({group}));")
        for statement in [*self.assignments("{} = {};"), f"{output} = {result};"]:
            statements.append(statement.replace("**", ".^").replace("*", ".*").replace("/", "./"))
        for op, helper in _HELPERS.items():
            if op in self.called:
                taken = (
                    ["first", "a", "second", "b"] if op == "where" else "ab"[: OPERATORS[op].arity]
                )
                functions.append(_function("c", _FORMS[op], taken, helper.splitlines()))
        first = _function(output, self.name, self.arguments, statements, self.legend)
        return "\n".join([first, *functions])


def as_one_file(name: str, calls: Mapping[str, Sequence[str]], sources: Sequence[str]) -> str:
    """Only a file's first function can be called, so that one returns each of the others' values.

    `calls` has those functions, each with its columns.
    """
    names = Names(name, [*Matlab.reserved, *calls])
    columns = list(dict.fromkeys(column for row in calls.values() for column in row))
    arguments = dict(zip(columns, names.arguments(columns), strict=True))
    outputs = [names.new(f"value{k + 1}") for k in range(len(calls))]
    statements = [
        f"{output} = {function}({', '.join(arguments[column] for column in row)});"
        for output, (function, row) in zip(outputs, calls.items(), strict=True)
    ]
    first = _function(f"[{', '.join(outputs)}]", name, [*arguments.values()], statements)
    others = (part for source in sources for part in re.split(r"(?m)^\n(?=function)", source))
    return "\n".join([first, *dict.fromkeys(others)])


def _group_function(name: str, lookup: Lookup) -> str:
    labels = "".join(f"        {', '.join(map(_text, row))}\n" for row in lookup.labels)
    columns = [f"a{j + 1}" for j in range(len(lookup.columns))]
    texts = "".join(f"    {a} = label_of({a});\n" for a in columns)
    same = " & ".join(f"strcmp({a}, labels{{k, {j + 1}}})" for j, a in enumerate(columns))
    return f"""function group = {name}({", ".join(columns)})
    labels = {{\n{labels}    }};
{texts}    group = 0;
    for k = 1:size(labels, 1)
        group = group + k*({same});
    end
    if ~all(group(:))
        error('The formula has no constants for one of these groups.');
    end
end
"""


def _text(label: str) -> str:
    """A character that cannot stand in the source is given by its bytes."""
    runs = [
        "'" + "".join(run).replace("'", "''") + "'"
        if printable
        else f"native2unicode(uint8({[*''.join(run).encode()]}), 'UTF-8')"
        for printable, run in groupby(label, str.isprintable)
    ] or ["''"]
    return runs[0] if len(runs) == 1 else f"[{', '.join(runs)}]"


def _function(
    output: str,
    name: str,
    arguments: Sequence[str],
    statements: Sequence[str],
    comments: Sequence[str] = (),
) -> str:
    first = wrap([f"function {output} = {name}({', '.join(arguments)})"], "", " ...")
    return "\n".join([*first, *comments, *wrap(statements, "    ", " ..."), "end", ""])
