"""A function file for MATLAB and Octave, for numbers or arrays."""

import re
from collections.abc import Mapping, Sequence

from dimorph.formula.export.code import Source, wrap
from dimorph.formula.export.names import Names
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
_GROUPS = """\
function group = {name}_group(varargin)
    labels = {{
{rows}    }};
    given = cellfun(@label_of, varargin, 'UniformOutput', false);
    group = 0;
    for k = 1:size(labels, 1)
        same = true;
        for j = 1:nargin
            same = same & strcmp(given{{j}}, labels{{k, j}});
        end
        group = group + k*same;
    end
    if ~all(group(:))
        error('The formula has no constants for one of these groups.');
    end
end

function a = label_of(a)
    if isnumeric(a)
        a = arrayfun(@mat2str, a, 'UniformOutput', false);
    elseif ~ischar(a)
        a = cellstr(a);
    end
end
"""


class Matlab(Source):
    reserved = (*MATLAB_WORDS.split(), *OPERATORS)
    comment = "    %"
    point = ""
    forms = {"cbrt": "nthroot({}, 3)"}  # noqa: RUF012
    respelled = {"**": ".^", "*": ".*", "/": "./"}  # noqa: RUF012
    helpers = _HELPERS
    helper = "function c = {name}({parameters})\n    {body}\nend\n"
    cast = "{0} = double({0});"
    assign = "{} = {};"
    returns = "{output} = {};"
    find_group = "{group} = {name}_group({labels});"
    group_row = "        {1}\n"
    group_function = _GROUPS
    full = "{1}*ones(size({0}))"
    look_up = "{0} = [{2}];\n{0} = reshape({0}({group}), size({group}));"

    def quoted(self, label: str) -> str:
        """Returns the label as a literal, or by its bytes if it cannot stand in the source."""
        if label.isprintable():
            return "'" + label.replace("'", "''") + "'"
        return f"native2unicode(uint8({[*label.encode()]}), 'UTF-8')"

    def write(self, tree: Node) -> str:
        """Writes the file for a formula."""
        self.output = self.names.new("value")
        statements = self.statements(tree)
        head = self.filled("{output} = {name}({arguments})")
        functions = [
            _function(head, statements, self.legend),
            self.groups(),
            *self.needed_helpers(),
        ]
        return "\n".join(filter(None, functions))


def as_one_file(name: str, calls: Mapping[str, Sequence[str]], sources: Sequence[str]) -> str:
    """Joins several files under a function that returns all their values.

    Only a file's first function can be called from outside. `calls` has the others, each with its
    columns. A helper that several of them need is written once.
    """
    names = Names(name, [*Matlab.reserved, *calls])
    columns = list(dict.fromkeys(column for row in calls.values() for column in row))
    arguments = dict(zip(columns, names.arguments(columns), strict=True))
    outputs = [names.new(f"value{k + 1}") for k in range(len(calls))]
    statements = [
        f"{output} = {function}({', '.join(arguments[column] for column in row)});"
        for output, (function, row) in zip(outputs, calls.items(), strict=True)
    ]
    head = f"[{', '.join(outputs)}] = {name}({', '.join(arguments.values())})"
    # Each file is cut into its functions, at the blank line before each.
    others = (part for source in sources for part in re.split(r"(?m)^\n(?=function)", source))
    return "\n".join([_function(head, statements), *dict.fromkeys(others)])


def _function(head: str, statements: Sequence[str], comments: Sequence[str] = ()) -> str:
    """Writes a function, with its long lines broken."""
    first = wrap([f"function {head}"], "", " ...")
    return "\n".join([first, *comments, wrap(statements, "    ", " ..."), "end\n"])
