"""The likelihoods, and what they say about the candidates."""
