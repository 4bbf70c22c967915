"""A closure as one routine in C, Fortran or Python, from the velocity gradient to b."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dimorph.formula.export.c import C
from dimorph.formula.export.code import Source
from dimorph.formula.export.fortran import Fortran, declare
from dimorph.formula.export.python import Python
from dimorph.formula.formula import Formula
from dimorph.turbulence.limiter import LEAST_EIGENVALUE, LEAST_GK, MOST_GK, in_words
from dimorph.turbulence.tensors import (
    BY_COEFFICIENT,
    INVARIANTS,
    PRODUCTION,
    SHIELD,
    TENSORS,
    coefficient,
    products,
)

Terms = Mapping[str, Formula]

_WORDS = """grad tau b production S R i j n third matmul transpose trace dev
tau_cut b_third b_work b_radius b_unit b_cosine b_least"""
# The names that a routine uses itself, so that no feature may have them
_LOCALS = {*_WORDS.split(), *INVARIANTS, *BY_COEFFICIENT, *products(INVARIANTS | TENSORS)}


class _Syntax(NamedTuple):
    """The routine's steps in one language, in their order.

    `cut` and `limits` are `limiter.py`. The least eigenvalue comes from the roots of a cubic, and
    cannot pass the bound while the radius is small. Nothing divides by zero: a solver may trap it.
    """

    cut: str
    strain_and_rotation: str
    product: str
    invariant: str
    production: str
    total: str
    limits: str
    entry: str = ""  # after each matrix in the total


# In C, entry n of a matrix has the row n/3 and the column n%3. So n%3*3 + n/3 is its place in the
# transpose, and n%4 is 0 on the diagonal.
_C = _Syntax(
    cut="""double tau_cut = 0.0;
for (int n = 0; n < 9; n++) tau_cut = hypot(tau_cut, grad[n]);
tau_cut = tau*tau_cut > {reach} ? {reach}/tau_cut : tau;""",
    strain_and_rotation="""const double third = (grad[0] + grad[4] + grad[8])/3.0;
for (int n = 0; n < 9; n++)
    S[n] = {tau}*((grad[n] + grad[n%3*3 + n/3])/2.0 - (n%4 ? 0.0 : third));
for (int n = 0; n < 9; n++) R[n] = {tau}*(grad[n] - grad[n%3*3 + n/3])/2.0;
(void)S, (void)R;""",
    product="""for (int n = 0; n < 9; n++)
    {0}[n] = {1}[n/3*3]*{2}[n%3] + {1}[n/3*3 + 1]*{2}[3 + n%3] + {1}[n/3*3 + 2]*{2}[6 + n%3];""",
    invariant="const double {0} = {1}[0] + {1}[4] + {1}[8];",
    production="*production = {}*fmax({}, fmin(gk, {}));",
    total="""for (int n = 0; n < 9; n++) b[n] = {};
const double b_third = (b[0] + b[4] + b[8])/3.0;
for (int n = 0; n < 9; n += 4) b[n] -= b_third;""",
    limits="""double b_work = 0.0, b_radius = 1e-300, b_unit[9];
for (int n = 0; n < 9; n++) {{ b_work += b[n]*S[n]; b_radius += S[n]*S[n]; }}
if (b_work > 0.0) for (int n = 0; n < 9; n++) b[n] -= b_work/b_radius*S[n];
b_radius = 0.0;
for (int n = 0; n < 9; n++) b_radius += b[n]*b[n]/6.0;
b_radius = sqrt(b_radius);
if (b_radius < 0.1) return;
for (int n = 0; n < 9; n++) b_unit[n] = b[n]/b_radius;
double b_cosine = 0.0;
for (int i = 0; i < 3; i++) for (int j = 0; j < 3; j++) for (int n = 0; n < 3; n++)
    b_cosine -= b_unit[3*i + j]*b_unit[3*j + n]*b_unit[3*n + i]/6.0;
const double b_least = 2.0*b_radius*cos(acos(fmax(-1.0, fmin(b_cosine, 1.0)))/3.0);
if (b_least > {bound}) for (int n = 0; n < 9; n++) b[n] *= {bound}/b_least;""",
    entry="[n]",
)
_FORTRAN = _Syntax(
    cut="""double precision :: tau_cut, b_work, b_radius, b_unit(3,3), b_cosine, b_least
tau_cut = tau
if (tau*norm2(grad) > {reach}) tau_cut = {reach}/norm2(grad)""",
    strain_and_rotation="""S = {tau}*(grad + transpose(grad))/2
third = (S(1,1) + S(2,2) + S(3,3))/3
do i = 1, 3
  S(i,i) = S(i,i) - third
end do
R = {tau}*(grad - transpose(grad))/2""",
    product="{} = matmul({}, {})",
    invariant="{0} = {1}(1,1) + {1}(2,2) + {1}(3,3)",
    production="production = {}*max({}d0, min(gk, {}d0))",
    total="""b = {}
third = (b(1,1) + b(2,2) + b(3,3))/3
do i = 1, 3
  b(i,i) = b(i,i) - third
end do""",
    limits="""b_work = sum(b*S)
if (b_work > 0) b = b - b_work/(sum(S*S) + 1d-300)*S
b_radius = sqrt(sum(b*b)/6)
if (b_radius < 0.1d0) return
b_unit = b/b_radius
b_cosine = -sum(matmul(b_unit, b_unit)*b_unit)/6
b_least = 2*b_radius*cos(acos(max(-1d0, min(b_cosine, 1d0)))/3)
if (b_least > {bound}d0) b = b*{bound}d0/b_least""",
)
_PYTHON = _Syntax(
    cut="""tau_cut = np.linalg.norm(grad, axis=(-2, -1), keepdims=True)
tau_cut = tau/np.maximum(tau*tau_cut/{reach}, 1)""",
    strain_and_rotation="""S = dev({tau}*(grad + grad.swapaxes(-1, -2))/2)
R = {tau}*(grad - grad.swapaxes(-1, -2))/2""",
    product="{} = {} @ {}",
    invariant="{} = trace({})",
    production="production = ({}*np.clip(gk, {}, {}))[..., 0, 0]",
    total="b = dev({})",
    limits="""b = b - np.maximum(trace(b @ S), 0)/(trace(S @ S) + 1e-300)*S
b_least = np.linalg.eigvalsh(np.nan_to_num(b))[..., :1, None]
b = b/np.maximum(-b_least/{bound}, 1)""",
)
_PYTHON_HELPERS = """def trace(a):
    return np.trace(a, axis1=-2, axis2=-1)[..., None, None]
def dev(a):
    return a - trace(a)/3*np.eye(3)
grad = np.asarray(grad, dtype=np.float64)"""


def _invariants(terms: Terms) -> dict[str, str]:
    """Returns the invariants that the coefficients use, each with its word."""
    used = {name for g in terms.values() for name in g.used_variables}
    return {name: word for name, word in INVARIANTS.items() if name in used}


def conventions(terms: Terms, reach: float | None) -> list[str]:
    """Returns what a solver must agree on, in ASCII, and the definitions that this closure uses."""
    return [
        "b_ij = <u_i u_j>/(2k) - delta_ij/3, so the Reynolds stress is 2k (b_ij + delta_ij/3).",
        "grad_ij = dU_i/dx_j. OpenFOAM's grad(U) is the transpose of this.",
        "tau = k/epsilon, or 1/(0.09 omega).",
        "S = dev(tau (grad + grad^T)/2) and R = tau (grad - grad^T)/2; dev removes the trace.",
        *(f"{name} = tr({word})" for name, word in _invariants(terms).items()),
        *(f"{name} = dev({TENSORS[name]})" for name in terms if name in TENSORS),
        *in_words(reach, PRODUCTION in terms),
        *([] if reach else ["b is not clipped to the realizable range."]),
    ]


class Routine:
    """What the routine computes, and its source in each language."""

    def __init__(
        self, terms: Terms, variables: Sequence[str], name: str, reach: float | None
    ) -> None:
        self.terms, self.variables, self.name, self.reach = terms, variables, name, reach
        self.tensors = [name for name in terms if name in TENSORS]
        self.features = [name for name in variables if name not in INVARIANTS]
        self.invariants = _invariants(terms)
        self.products = products([*self.invariants, *self.tensors])  # words, such as SR
        self.production = ["production"] if PRODUCTION in terms else []  # the output after b

    def c(self) -> str:
        """Returns a file with one function, which stores matrices as arrays of nine."""
        source = C(self.name, self.features, reserved=_LOCALS)
        statements = self._statements(_C, source)
        matrices = "".join(f", {word}[9]" for word in self.products)
        features = "".join(f"double {argument}, " for argument in source.arguments)
        outputs = ", double *production" if self.production else ""
        signature = (
            f"void {self.name}(const double grad[9], double tau, {features}double b[9]{outputs})"
        )
        comments = self._comments(
            source, "Matrices are stored by rows: grad[3*i + j] is dU_i/dx_j."
        )
        return source.file(comments, signature, [f"double S[9], R[9]{matrices};", *statements])

    def fortran(self) -> str:
        """Returns a module with one pure subroutine."""
        source = Fortran(self.name, self.features, reserved=_LOCALS)
        statements = self._statements(_FORTRAN, source)
        scalars = [*self.invariants, *source.temporaries.values(), *map(coefficient, self.terms)]
        declarations = [
            *declare("double precision, intent(in)", ["grad(3,3)", "tau", *source.arguments]),
            *declare("double precision, intent(out)", ["b(3,3)", *self.production]),
            *declare("double precision, dimension(3,3)", ["S", "R", *self.products]),
            *declare("double precision", ["third", *scalars]),
            "integer :: i",
        ]
        signature = f"({', '.join(['grad', 'tau', *source.arguments, 'b', *self.production])})"
        comments = self._comments(source, "grad(i,j) is dU_i/dx_j.")
        return source.file(comments, "pure subroutine", signature, declarations + statements)

    def python(self) -> str:
        """Returns a function that works on arrays of points."""
        source = Python(self.name, self.features, reserved=_LOCALS)
        scalars = ["tau", *source.arguments]
        statements = [
            *self._comments(
                source, "grad has shape (..., 3, 3), and the other arguments shape (...)."
            ),
            *_PYTHON_HELPERS.splitlines(),
            *(
                f"{name} = np.asarray({name}, dtype=np.float64)[..., None, None]"
                for name in scalars
            ),
            *self._statements(_PYTHON, source),
            "return b, production" if self.production else "return b",
        ]
        return source.file(["grad", *scalars], statements)

    def _comments(self, source: Source, layout: str) -> list[str]:
        """Returns the comment above the routine."""
        purpose = "The anisotropy b of the Reynolds stress, from the mean velocity gradient."
        lines = [purpose, layout, *conventions(self.terms, self.reach)]
        return [f"{source.comment} {line}" for line in lines] + source.legend

    def _statements(self, syntax: _Syntax, source: Source) -> list[str]:
        """Returns the routine's body, without the declarations of its matrices."""
        renamed = dict(zip(self.features, source.arguments, strict=True))
        source.inputs = [renamed.get(name, name) for name in self.variables]
        # Writing the coefficients shows which temporaries they need, and which features are unused.
        coefficients = [
            source.assign.format(coefficient(element), source.expression(g.tree))
            for element, g in self.terms.items()
        ]
        total = " + ".join(f"{coefficient(name)}*({TENSORS[name]})" for name in self.tensors)
        lines = [
            *(source.ignore.format(feature, name="third") for feature in source.unused),
            syntax.strain_and_rotation.format(tau="tau_cut" if self.reach else "tau"),
            # Each word is a shorter word times its last letter.
            *(syntax.product.format(word, word[:-1], word[-1]) for word in self.products),
            *map(syntax.invariant.format, self.invariants, self.invariants.values()),
            *source.assignments(source.assign),
            *coefficients,
            # In C, each matrix of the sum gets its index, as in SR[n].
            syntax.total.format(re.sub("([SR]+)", rf"\1{syntax.entry}", total or "0*S")),
        ]
        if self.production:
            lines.append(syntax.production.format(renamed[SHIELD], LEAST_GK, MOST_GK))
        if self.reach:
            cut = syntax.cut.format(reach=source.number(self.reach))
            lines = [cut, *lines, syntax.limits.format(bound=-LEAST_EIGENVALUE)]
        return "\n".join(filter(None, lines)).splitlines()
