"""Numba kernels. They see only arrays, and import nothing from the rest of the package."""
