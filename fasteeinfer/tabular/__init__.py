"""Any finite hidden Markov model, given as arrays, sparse matrices or functions of theta."""

from fasteeinfer.models.tabular.emissions import Categorical, Gaussian, LogLikelihood

__all__ = ["Categorical", "Gaussian", "LogLikelihood"]
