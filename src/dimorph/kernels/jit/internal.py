"""Compiles a kernel and all its helpers as one program.

Left alone, Numba optimizes each helper and makes machine code of it, and then does both again in
each of its callers, and in each of theirs. Here a helper is only translated to LLVM's language.
"""

import gc
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba import types
from numba.core import compiler, registry
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.extending import lower_builtin, type_callable

from dimorph.kernels.jit.cache import CACHE, in_our_folder

# Without Numba's runtime a kernel cannot allocate, and in return it counts no references.
_NO_RUNTIME = {"_nrt": False}

# Numba's passes for what no kernel has: references to count, closures, array expressions and so on.
_IDLE_PASSES = {
    *("IRLegalization", "InlineClosureLikes", "MakeFunctionToJitFunction", "NopythonRewrites"),
    *("WithLifting", "RewriteSemanticConstants", "DeadBranchPrune", "RewriteDynamicRaises"),
    *("InlineInlinables", "FindLiterallyCalls", "LiteralUnroll", "DumpParforDiagnostics"),
    "LiteralPropagationSubPipelinePass",
}


class _HelperCode(JITCodeLibrary):
    """A helper's code as text, which each kernel that calls it takes in."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.texts: list[str] = []

    def add_ir_module(self, ir_module: Any) -> None:
        self.texts.append(str(ir_module))

    def finalize(self) -> None:
        self._finalized = True


class _Program(JITCodeLibrary):
    """A kernel's code, with one private copy of each helper."""

    def _optimize_functions(self, ll_module: Any) -> None:
        """Does nothing, since optimizing waits until the program is whole."""

    def finalize(self) -> None:
        """Links in the helpers, and theirs, each once."""
        self.entries = {f.name for f in self._final_module.functions if not f.is_declaration}
        pending: list[Any] = self._linking_libraries
        linked = set()
        self._linking_libraries: list[Any] = []
        for library in pending:  # the list grows meanwhile
            if not isinstance(library, _HelperCode):
                self._linking_libraries.append(library)
            elif library not in linked:
                linked.add(library)
                pending += library._linking_libraries
                for text in library.texts:
                    self._final_module.link_in(binding.parse_assembly(text))
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Optimizes the whole, in which only the entries can be called from outside."""
        for function in self._final_module.functions:
            if not function.is_declaration and function.name not in self.entries:
                function.linkage = "internal"
        options = binding.create_pipeline_tuning_options(speed_level=2)
        # The hot loops are explicit vectors, and the others are short.
        options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
        options.loop_vectorization = True
        passes = binding.create_pass_builder(self._codegen._tm, options)
        passes.getModulePassManager().run(self._final_module, passes)


class _HelperCompiler(compiler.Compiler):
    """Numba's compiler without its idle passes."""

    library_type: type[JITCodeLibrary] = _HelperCode

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.library = self.library_type(self.state.targetctx.codegen(), func.__name__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        # Each step is a pass's class and its description.
        pipeline.passes = [step for step in pipeline.passes if step[0].__name__ not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]


class KernelCompiler(_HelperCompiler):
    library_type = _Program

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        """Compiles without the garbage collector, which would take a tenth of the time."""
        collecting = gc.isenabled()
        try:
            gc.disable()
            return super().compile_extra(func)
        finally:
            if collecting:
                gc.enable()


class _ForgivingCache(FunctionCache):
    """A damaged file or a full disk costs a compilation, and no more."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Loads without importing Numba's compiler first, which would double the time."""
        try:
            with self._guard_against_spurious_io_errors():
                return self._load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            self._discard()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:  # it reads the index again before it writes
            self._discard()

    def _discard(self) -> None:
        """Deletes the index with its data files, or a new one could point to an old file."""
        with suppress(OSError):
            for path in Path(self.cache_path).glob(f"{self._impl.filename_base}.*"):
                path.unlink(missing_ok=True)


def _with_cache(compiled: Any, function: Callable[..., Any]) -> Any:
    """Returns `compiled`, cached in our folder only. Any other that Numba picks could be stale."""
    with in_our_folder(), suppress(RuntimeError):  # it found no folder at all
        if CACHE and Path((disk := _ForgivingCache(function)).cache_path).parent == CACHE:
            compiled._cache = disk
    return compiled


def kernel(function: Callable[..., Any], **flags: Any) -> Any:
    """Returns a kernel that is compiled as one program, and cached."""
    jit = numba.njit(pipeline_class=KernelCompiler, no_cfunc_wrapper=True, **flags, **_NO_RUNTIME)
    return _with_cache(jit(function), function)


def c_function(function: Callable[..., Any], signature: Any, **flags: Any) -> Any:
    """Compiles a function at once, with the calling convention of C."""
    kinds = signature.args, signature.return_type
    compiled = CFunc(function, kinds, {}, flags | _NO_RUNTIME, KernelCompiler)
    _with_cache(compiled, function).compile()
    return compiled


def _define(function: Callable[..., Any], signature: Any, emit: Callable[..., Any]) -> None:
    """Tells Numba how to call a function.

    `signature` maps the arguments' types, with literals as plain numbers, to the call's signature.
    `emit` builds the call in LLVM's language.
    """

    def typer(*kinds: Any) -> Any:
        return signature(*map(types.unliteral, kinds))

    typer.pysig = inspect.signature(function)  # type: ignore[attr-defined]
    type_callable(function)(lambda _: typer)
    lower_builtin(function, types.VarArg(types.Any))(emit)


def register(function: Callable[..., Any], **options: Any) -> None:
    """Lets kernels call a function. It is compiled once for each list of argument types."""

    @cache
    def compiled(*kinds: Any) -> Any:
        target, flags = registry.cpu_target, compiler.Flags()
        target.options.parse_as_flags(flags, options | _NO_RUNTIME | {"nopython": True})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        contexts = target.typing_context, target.target_context
        return _HelperCompiler(*contexts, None, kinds, None, flags, {}).compile_extra(function)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = compiled(*signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    _define(function, lambda *kinds: compiled(*kinds).signature, emit)


def switch(function: Callable[..., None], cases: tuple[int, ...]) -> Callable[..., None]:
    """Returns a jump to a call of `function` in which the first argument is a constant."""

    @wraps(function)
    def jump(*arguments: Any) -> None:
        function(*arguments)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        call, done = context.get_function(function, signature), builder.append_basic_block()
        table = builder.switch(arguments[0], done)
        # Each case, as a constant of LLVM's, gets a block that makes the call and goes on to
        # `done`.
        for case in map(arguments[0].type, cases):
            builder.position_at_end(builder.append_basic_block())
            table.add_case(case, builder.block)
            call(builder, [case, *arguments[1:]])
            builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    _define(jump, types.void, emit)
    return jump
