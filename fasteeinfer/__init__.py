"""Infer Boolean networks and hidden Markov models from measurements and from the experimenter's actions."""

import lazy_loader

__version__ = "0.3.0"

# The names in `__init__.pyi` load on first use, so that `fasteeinfer --help` never waits for Numba or pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
