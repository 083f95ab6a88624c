"""Explanations of an answer: hidden states, surprises, a check of the fit, and what to do next."""
