"""Compiling, caching and starting kernels, safely from threads, forks and read-only installs."""

import hashlib
import logging
import os
import pickle
import re
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding
from numba.core import event

_config: Any = numba.config
_njit: Any = numba.njit  # its stubs leave out the options used here


def inner(function: Any, forceinline: bool = False) -> Any:
    """Compile a function that allocates nothing and that only kernels call."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    dispatcher = _njit(forceinline=forceinline, **options)(function)
    resolve = dispatcher.get_call_template

    def widened(kind: Any) -> Any:  # or Numba compiles a copy for each constant and each integer width
        return numba.int64 if isinstance(kind, numba.types.Integer) else numba.types.unliteral(kind)

    dispatcher.get_call_template = lambda kinds, keywords: resolve(tuple(map(widened, kinds)), keywords)
    return dispatcher


def inline(function: Any) -> Any:
    return inner(function, forceinline=True)


class _Announcer(event.Listener):
    """Says, once, why the first run is slow."""

    said = False

    def on_start(self, _: Any) -> None:
        if not _Announcer.said:
            _Announcer.said = True
            logging.getLogger("fasteeinfer").warning(
                "Compiling kernels for this processor; later runs reuse them."
            )

    def on_end(self, _: Any) -> None:
        pass


class _Pool:
    """Numba's thread pool: its workqueue layer takes one caller at a time, and OpenMP dies in a fork."""

    lock = threading.Lock()
    usable = True

    @classmethod
    def after_fork(cls) -> None:
        cls.lock = threading.Lock()
        with suppress(ValueError):  # raised if no layer has started, and then the child can start its own
            cls.usable = numba.threading_layer() != "omp"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Pool.after_fork)


@cache
def _fingerprint(module: str) -> str:
    """Of a module, all that it imports, and the processor. Numba's own key misses edits to callees."""
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^from fasteeinfer\.kernels(?:\.| import )(\w+)", source, re.MULTILINE)
    processor = binding.get_host_cpu_name(), _config.CPU_NAME, _config.CPU_FEATURES
    return hashlib.sha256(repr((source, [*map(_fingerprint, imported)], processor)).encode()).hexdigest()[:12]


class Kernel:
    """A function `(threads, *arrays)`, compiled with `njit(parallel=True)` once for each arithmetic.

    Each version has a cache file to itself, so jobs that start cold together cannot mix theirs up.
    """

    def __init__(self, function: Any, parallel: bool = True) -> None:
        self._function = function
        self._parallel = parallel
        self._versions: dict[str, Any] = {}

    def __call__(self, arithmetic: str, threads: int, *arguments: Any) -> Any:
        version = self._versions.get(arithmetic) or self._compile(arithmetic, (1, *arguments))
        if threads == 1 or not _Pool.usable or not _Pool.lock.acquire(blocking=False):
            return version(1, *arguments)
        try:
            if threads >= _config.NUMBA_NUM_THREADS:
                return version(_config.NUMBA_NUM_THREADS, *arguments)
            before = numba.get_num_threads()
            numba.set_num_threads(threads)
            try:
                return version(threads, *arguments)
            finally:
                numba.set_num_threads(before)
        finally:
            _Pool.lock.release()

    def _compile(self, arithmetic: str, arguments: tuple[Any, ...]) -> Any:
        twin = FunctionType(self._function.__code__, self._function.__globals__)
        twin.__qualname__ += f"_{arithmetic}_{_fingerprint(self._function.__module__.rpartition('.')[2])}"
        version = _njit(parallel=self._parallel, nogil=True, no_cfunc_wrapper=True)(twin)
        with suppress(RuntimeError):  # nowhere to write: compile each time
            version.enable_caching()
        signature = tuple(map(numba.typeof, arguments))
        with event.install_listener("numba:compile", _Announcer()):
            try:
                version.compile(signature)
            except (OSError, EOFError, pickle.UnpicklingError):  # the cache is damaged, or cannot be saved
                with suppress(OSError):
                    version._cache.flush()
                version = version if version.signatures else _njit(**version.targetoptions)(twin)
                version.compile(signature)
        version.disable_compile()
        self._versions[arithmetic] = version
        return version
