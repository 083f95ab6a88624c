"""Monte Carlo studies, and the paper's experiments."""
