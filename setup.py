"""Builds the Cython extensions; everything else is in pyproject.toml."""

import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

OPTIMISE = ["/O2"] if sys.platform == "win32" else ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math"]
if sys.platform == "linux":
    # Or else GCC leaves a loop over many arrays unvectorised, and unrolls one over eight lanes into scalars.
    OPTIMISE += ["--param=vect-max-version-for-alias-checks=64", "--param=max-completely-peel-times=7"]

setup(
    ext_modules=cythonize(
        [
            Extension(
                f"fasteeinfer._{source.stem}", [str(source)], language="c++", extra_compile_args=OPTIMISE
            )
            for source in sorted(Path("src_ext").rglob("*.pyx"))
        ],
        include_path=["src_ext"],
        build_dir="build/cython",
        nthreads=2 if sys.platform == "linux" else 0,  # elsewhere, new processes would run this file again
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "infer_types": True,
        },
    ),
    options={"build_ext": {"parallel": True}},
)
