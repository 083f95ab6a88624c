"""Plots of a result. Each draws on the Matplotlib axes `ax` and returns them; with none, on a new figure."""

from fasteeinfer.plots.networks import edges, network
from fasteeinfer.plots.posteriors import accounts, evidence, models
from fasteeinfer.plots.predictions import forecast, prediction
from fasteeinfer.plots.trajectories import trajectory

__all__ = ["accounts", "edges", "evidence", "forecast", "models", "network", "prediction", "trajectory"]
