"""From problems and data to the kernels' arrays, and the bounded calls that run them."""
