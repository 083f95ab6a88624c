"""Other ways to compute the `exact` log-likelihood, in double precision, with none of fasteeinfer's code.

They live outside `benchmarks`, every module of which asv imports, so that only a race loads JAX.
"""

import jax

jax.config.update("jax_enable_x64", True)
