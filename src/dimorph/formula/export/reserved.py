"""The names that languages keep for themselves."""


def _any_of(patterns: str) -> str:
    """Joins patterns that stand between spaces into one."""
    return "|".join(patterns.split())


C_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl complex concept const const_cast consteval
    constexpr constinit continue decltype default delete do double dynamic_cast else enum errno
    explicit export extern fabs false far float for friend goto i386 if inline int linux long main
    math_errhandling mutable namespace near new noexcept not not_eq nullptr operator or or_eq
    private protected public register reinterpret_cast requires restrict return short signed sizeof
    static static_assert static_cast struct switch template this thread_local throw true try typedef
    typeid typename typeof typeof_unqual union unix unsigned using virtual void volatile wchar_t
    while xor xor_eq
    BIG_ENDIAN BYTE_ORDER DOMAIN EOF HUGE I INFINITY LITTLE_ENDIAN MAXFLOAT NAN NULL OVERFLOW PLOSS
    SING SNAN TLOSS UNDERFLOW
"""
C_MACROS = _any_of(r"""
    (FP_[A-Z]|HUGE_VAL|MATH_ERR|SNAN[FL]|M_(E|PI|[12]_(PI|SQRTPI)|LN2|LN10|LOG2E|LOG10E|SQRT\d))\w*
    EXIT_(FAILURE|SUCCESS) FD_(CLR|ISSET|SET|SETSIZE|ZERO) MB_CUR_MAX NFDBITS PDP_ENDIAN RAND_MAX
    W(IF)?(CONTINUED|EXITED|SIGNALED|STOPPED) W(EXITSTATUS|NOHANG|NOWAIT|(STOP|TERM)SIG|UNTRACED)
""")

# An argument may hide one of the names below, but the function may not have one. A compiler
# knows some by heart, and would call its own in place of ours.
_C_MATHS = _any_of(r"""
    c?a?(sin|cos|tan)h? (a?(sin|cos|tan)|atan2)pi atan2 c?(abs|exp|log|log10|pow|sqrt) canonicalize
    carg cbrt ceil cimag conj copysign cproj creal drem erfc? exp(2|10)?(m1)? fabs fdim finite floor
    fma fm(ax|in)(mag|imum(_mag)?(_num)?)? fmod frexp [lt]?gamma hypot [il]?logb is(inf|nan)
    [jy][01n] ldexp l?l?r(int|ound) log(1p|2) log(2|10)?p1 modf nan nearbyint pow(10|n|r) remainder
    next(after|down|toward|up) remquo rootn roundeven rsqrt scalb(l?n)? signbit significand sincos
    trunc u?fromfpx? [fd](32x?|64x?)?(add|div|fma|mul|sqrt|sub)
""")
C_LIBRARY = _any_of(rf"""
    ({_C_MATHS})([fl]|f(16|32x?|64x?|128)|d(32|64|128))?(_r)?
    std fpclassify signgam div l?labs imaxabs ffs(l?l|imax)?
    is(canonical|eqsig|finite|normal|signaling|subnormal|unordered|zero)
    is(greater|less)(equal|greater)?
    isw?(alnum|alpha|ascii|blank|cntrl|x?digit|graph|lower|print|punct|space|upper)
    tow?(ascii|lower|upper) fe(clear|hold|raise|test)except fe(get|set|update)(env|exceptflag|round)
    abort exit fork exec[lv][ep]? free (aligned_|c|m|re)alloc alloca posix_memalign
    b(cmp|copy|zero) r?index mem(chr|cmp|p?cpy|move|set) stpn?cpy (dc?)?gettext
    strn?(cat|(case)?cmp|cpy|dup|len) str(r?chr|c?spn|fmon|ftime|pbrk|str)
    (v?(f|sn?)?printf|v?[fs]?scanf|f?put[cs]|putchar|fwrite)(_unlocked)?
    (u_?)?(char|int|long|short) fd_(mask|set) hto[bl]e\d\d [bl]e\d\dtoh pthread\w*_t
    (u_?)?(int(8|16|32|64)|quad)_t
    (double|float|l?l?div|s?size|l?off|blksize|(fs)?blkcnt|fsfilcnt|ino|[cd]addr|dev)(64)?_t
    (clock(id)?|comparison_fn|(fs|[gpu])?id|key|locale|mode|nlink|register|sigset|timer?)_t
    s?useconds_t
""")
FORTRAN_INTRINSICS = _any_of(r"""
    [cd]?(abs|exp|log|sqrt) [cd]?(sin|cos) d?a?(sin|cos|tan) d?(sin|cos|tan)h a(sin|cos|tan)h
    d?atan2 [ad]?log(10)? [ad]?m(ax|in)[01] [ad]?mod (a|i?d)?n?int (i|d)?(dim|sign) iabs
    achar adjust[lr] aimag all allocated any associated atomic_\w+ bessel_[jy][01n] bit_size
    [bl](ge|gt|le|lt) btest ceiling char cmplx co_(broadcast|max|min|reduce|sum) conjg coshape
    command_argument_count count cpu_time (c|eo)shift date_and_time dble digits dot_product dprod
    d?shift[lr] epsilon erfc? erfc_scaled event_query execute_command_line exponent extends_type_of
    (failed|num|stopped)_images findloc float floor fraction gamma get_(command(_argument)?|team)
    get_environment_variable huge hypot i(a?char|all|and|any|bclr|bits|bset|e?or|fix|parity|shftc?)
    image_(index|status) index is_(contiguous|iostat_end|iostat_eor) kind [lu](co)?bound leadz
    len(_trim)? log_gamma logical mask[lr] matmul m(ax|in)(exponent|loc|val) merge(_bits)? modulo
    move_alloc mvbits nearest new_line norm2 not null out_of_range (un)?pack parity pop(cnt|par)
    precision present product radix random_(init|number|seed) range rank real repeat reshape
    (rr)?spacing same_type_as scale scan selected_(char|int|real)_kind set_exponent shape shifta
    size sngl spread storage_size sum system_clock team_number this_image time tiny trailz
    transpose trim verify
""")

# Keywords, and the functions that an export calls beside the operators.
JULIA_WORDS = """
    abstract baremodule begin break catch ccall cglobal const continue do else elseif end export
    false finally for function global if import in isa let local macro module mutable outer
    primitive public quote return struct true try type using where while
    AbstractFloat Base BigInt Core Dict Float64 Inf Main NaN eval include isinf isinteger map string
"""
MATLAB_WORDS = """
    arguments break case catch classdef continue do else elseif end end_try_catch end_unwind_protect
    endarguments endclassdef endenumeration endevents endfor endfunction endif endmethods endparfor
    endproperties endspmd endswitch endwhile for function global if otherwise parfor persistent
    return spmd switch try until unwind_protect unwind_protect_cleanup while
    Inf NaN ans double isinf isnan nargin nargout nthroot ones rem round size varargin varargout
    minus plus power rdivide times uminus label_of native2unicode uint8 any log2 true
    all arrayfun cellfun cellstr error ischar isnumeric mat2str reshape strcmp zeros
"""
