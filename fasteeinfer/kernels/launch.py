"""Compiling, caching and starting kernels, safely from threads, forks and read-only installs."""

import gc
import hashlib
import logging
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding
from numba.core import codegen, compiler

from fasteeinfer.utils import AnyDict, off_the_clock

_INNER = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}


@cache
def _announce() -> None:
    """Says, once, why the first run is slow."""
    logging.getLogger("fasteeinfer").warning("Compiling kernels for this processor; later runs reuse them.")


class _Unfinished(codegen.JITCodeLibrary):
    """Code that is only linked into its callers, and is optimised with them.

    Numba would optimise and assemble it again at each level of the calls, which doubles the first run.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Linked(compiler.Compiler):
    """Compiles a function into `_Unfinished` code."""

    def compile_extra(self, function: Any) -> Any:
        _announce()
        state = self.state
        state.library = _Unfinished(state.targetctx.codegen(), function.__qualname__)
        state.flags.no_compile = True
        key = object().__sizeof__  # Numba wants a built-in function of its own, and never calls it
        found = super().compile_extra(function)._replace(entry_point=key)
        state.targetctx.insert_user_function(key, found.fndesc, [found.library])
        return found


def inner(function: Any, forceinline: bool = False) -> Any:
    """Compile a function that allocates nothing and that only kernels call."""
    dispatcher = numba.njit(forceinline=forceinline, pipeline_class=_Linked, **_INNER)(function)
    resolve = dispatcher.get_call_template

    def widened(kind: Any) -> Any:  # or Numba compiles a copy for each constant and each integer width
        return numba.int64 if isinstance(kind, numba.types.Integer) else numba.types.unliteral(kind)

    dispatcher.get_call_template = lambda kinds, keywords: resolve(tuple(map(widened, kinds)), keywords)
    return dispatcher


def inline(function: Any) -> Any:
    return inner(function, forceinline=True)


@cache
def _fingerprint(module: str) -> str:
    """Of a module, all that it imports, and the processor. Numba's own key misses edits to callees."""
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^from fasteeinfer\.kernels(?:\.| import )(\w+)", source, re.MULTILINE)
    processor = binding.get_host_cpu_name(), numba.config.CPU_NAME, numba.config.CPU_FEATURES
    return hashlib.sha256(repr((source, [*map(_fingerprint, imported)], processor)).encode()).hexdigest()[:12]


@off_the_clock()
def _compiled(function: Any, version: str, arguments: tuple[Any, ...]) -> Any:
    """Each `version` has a cache file to itself, so jobs that start cold together cannot mix theirs up."""
    signature = tuple(map(numba.typeof, arguments))
    module = function.__module__.rpartition(".")[2]
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__name__}_{version}_{_fingerprint(module)}"
    jit = numba.njit(nogil=True, no_cfunc_wrapper=True)
    kernel = jit(twin)
    with suppress(RuntimeError):  # nowhere to write: compile each time
        kernel.enable_caching()
    was_collecting = gc.isenabled()
    gc.disable()  # the collector would take a tenth of the compiler's time
    try:
        kernel.compile(signature)
    except (OSError, EOFError, pickle.UnpicklingError):  # the cache is damaged, or cannot be saved
        with suppress(OSError):
            kernel._cache.flush()
        kernel = kernel if kernel.signatures else jit(twin)
        kernel.compile(signature)
    finally:
        if was_collecting:
            gc.enable()
    kernel.disable_compile()
    return kernel


class Kernel:
    """A function of arrays, compiled and cached once for each `version` of their types."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._versions: AnyDict = {}

    def _load(self, version: str, *arguments: Any) -> Any:
        if version not in self._versions:
            self._versions[version] = _compiled(self._function, version, arguments)
        return self._versions[version]

    def __call__(self, version: str, *arrays: Any) -> Any:
        return self._load(version, *arrays)(*arrays)


@cache
def _helpers() -> ThreadPoolExecutor:
    """Not Numba's threads, which either take one caller at a time or die in a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "fasteeinfer-kernel")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)


class ParallelKernel(Kernel):
    """A function `(thread, threads, *arrays)` that each of some threads runs. The caller is thread 0."""

    def __call__(self, version: str, threads: int, *arrays: Any) -> None:  # type: ignore[override]
        kernel = self._load(version, 0, 1, *arrays)
        helpers = [_helpers().submit(kernel, thread, threads, *arrays) for thread in range(1, threads)]
        kernel(0, threads, *arrays)
        for thread, helper in enumerate(helpers, 1):
            if helper.cancel():  # it has yet to get a core
                kernel(thread, threads, *arrays)
            else:
                helper.result()

    def serial(self, version: str) -> Any:
        """Takes the arrays, and does not check their types: for repeats of a call that passed."""
        (compiled,) = self._versions[version].overloads.values()
        return partial(compiled.entry_point, 0, 1)
