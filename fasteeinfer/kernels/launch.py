"""Compiling, caching and starting kernels, safely from threads, forks and read-only installs."""

import gc
import hashlib
import logging
import os
import pickle
import re
import threading
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding
from numba.core import cgutils, codegen, compiler
from numba.extending import intrinsic

from fasteeinfer.utils import off_the_clock

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/PID/stat
_ENTRY = {"nogil": True, "no_cfunc_wrapper": True}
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


class _Pool:
    """Numba's thread pool: its workqueue layer takes one caller at a time, and OpenMP dies in a fork."""

    lock = threading.Lock()
    usable = True

    @staticmethod
    def start() -> None:
        """Waiting OpenMP threads spin by default, which makes a short job several times slower whenever
        anything else has a core. The library reads its setting as it loads."""
        unset = "OMP_WAIT_POLICY" not in os.environ
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        numba.get_num_threads()
        if unset:
            os.environ.pop("OMP_WAIT_POLICY", None)

    @classmethod
    def after_fork(cls) -> None:
        cls.lock = threading.Lock()
        with suppress(ValueError):  # raised if no layer has started, and then the child can start its own
            cls.usable = numba.threading_layer() != "omp"


def _is_forked() -> bool:
    """Whether this process is a copy of its parent. Only Linux says, and only there does OpenMP die."""
    with suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Pool.after_fork)
if _is_forked():  # before this module was imported, so that the hook came too late
    _Pool.after_fork()


@cache
def _fingerprint(module: str) -> str:
    """Of a module, all that it imports, and the processor. Numba's own key misses edits to callees."""
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^from \.(?: import )?(\w+)", source, re.MULTILINE)
    processor = binding.get_host_cpu_name(), numba.config.CPU_NAME, numba.config.CPU_FEATURES
    return hashlib.sha256(repr((source, [*map(_fingerprint, imported)], processor)).encode()).hexdigest()[:12]


def _compiled(function: Any, name: str, signature: tuple[Any, ...], **options: Any) -> Any:
    """Each `name` has a cache file to itself, so jobs that start cold together cannot mix theirs up."""
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__name__}_{name}"
    version = numba.njit(**options)(twin)
    with suppress(RuntimeError):  # nowhere to write: compile each time
        version.enable_caching()
    was_collecting = gc.isenabled()
    gc.disable()  # the collector would take a tenth of the compiler's time
    try:
        version.compile(signature)
    except (OSError, EOFError, pickle.UnpicklingError):  # the cache is damaged, or cannot be saved
        with suppress(OSError):
            version._cache.flush()
        version = version if version.signatures else numba.njit(**options)(twin)
        version.compile(signature)
    finally:
        if was_collecting:
            gc.enable()
    version.disable_compile()
    return version


@intrinsic
def _call(_: Any, address: Any, first: Any, second: Any, third: Any) -> Any:
    """Calls the compiled function at an address. Its arguments are three words."""
    words = (numba.int64,) * 3

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.call_conv.get_function_type(numba.none, words)
        function = builder.inttoptr(values[0], kind.as_pointer())
        context.call_conv.call_function(builder, function, numba.none, words, values[1:])
        return context.get_dummy_value()

    return numba.none(numba.int64, *words), lower


@intrinsic
def _address_of(_: Any, value: Any) -> Any:
    """Of a copy on the stack."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = context.data_model_manager[value].as_data(builder, values[0])
        return builder.ptrtoint(cgutils.alloca_once_value(builder, stored), cgutils.intp_t)

    return numba.int64(value), lower


@intrinsic
def _value_at(_: Any, pointer: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.unpack_value(builder, pointer.dtype, values[0])

    return pointer.dtype(pointer), lower


# A parallel kernel is entered through `_enter`, `_on_threads` and `_unpack`. They pass its arrays by address,
# so that one parallel loop, which is slow to compile, serves every kernel.


def _enter(driver: int, worker: int, threads: int, arrays: Any) -> None:
    if threads == 1:  # must not touch the thread pool: see `_Pool`
        _call(worker, 0, 1, _address_of(arrays))
    else:
        _call(driver, worker, threads, _address_of(arrays))


def _on_threads(worker: int, threads: int, arrays: int) -> None:
    for thread in numba.prange(threads):
        _call(worker, thread, threads, arrays)


def _unpack(thread: int, threads: int, arrays: Any) -> None:
    work(thread, threads, *_value_at(arrays))  # type: ignore[name-defined]  # noqa: F821


_linked: list[Any] = []  # code must outlive its address


def _address(version: Any) -> int:
    _linked.append(version)
    (code,) = version.overloads.values()
    return int(code.library.get_pointer_to_function(code.fndesc.llvm_func_name))


@cache
@off_the_clock()
def _driver() -> int:
    _Pool.start()
    signature = (numba.int64,) * 3
    return _address(_compiled(_on_threads, _fingerprint("launch"), signature, parallel=True, **_ENTRY))


class Kernel:
    """A function of arrays, compiled and cached once for each `version` of their types."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._versions: dict[str, Any] = {}

    def __call__(self, version: str, *arrays: Any) -> Any:
        return (self._versions.get(version) or self._load(version, arrays))(*arrays)

    @off_the_clock()
    def _load(self, version: str, arrays: tuple[Any, ...]) -> Any:
        module = self._function.__module__.rpartition(".")[2]
        name = f"{version}_{_fingerprint(module)}"
        self._versions[version] = self._compile(name, tuple(map(numba.typeof, arrays)))
        return self._versions[version]

    def _compile(self, name: str, signature: tuple[Any, ...]) -> Any:
        return _compiled(self._function, name, signature, **_ENTRY)


class ParallelKernel(Kernel):
    """A function `(thread, threads, *arrays)` that each of some threads runs."""

    def __call__(self, version: str, threads: int, *arrays: Any) -> None:  # type: ignore[override]
        enter, worker = self._versions.get(version) or self._load(version, arrays)
        if threads == 1 or not _Pool.usable or not _Pool.lock.acquire(blocking=False):
            enter(0, worker, 1, arrays)
            return
        try:
            driver = _driver()
            if threads >= numba.config.NUMBA_NUM_THREADS:
                enter(driver, worker, numba.config.NUMBA_NUM_THREADS, arrays)
                return
            before = numba.get_num_threads()
            numba.set_num_threads(threads)
            try:
                enter(driver, worker, threads, arrays)
            finally:
                numba.set_num_threads(before)
        finally:
            _Pool.lock.release()

    def serial(self, version: str) -> Any:
        """Takes a tuple of the arrays, and does not check their types: for repeats of a call that passed."""
        enter, worker = self._versions[version]
        (compiled,) = enter.overloads.values()
        return partial(compiled.entry_point, 0, worker, 1)

    def _compile(self, name: str, signature: tuple[Any, ...]) -> Any:
        name = f"{self._function.__name__}_{name}"
        word = numba.int64
        arrays = numba.types.Tuple(signature)
        unpack = FunctionType(_unpack.__code__, globals() | {"work": inline(self._function)})
        worker = _compiled(unpack, name, (word, word, numba.types.CPointer(arrays)), **_INNER)
        return _compiled(_enter, name, (word, word, word, arrays), **_ENTRY), _address(worker)
