"""Draw the README's picture, docs/result.png: `make picture`."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

import fasteeinfer as fe
from fasteeinfer import plots
from fasteeinfer.plots import STYLE

problem = fe.load_problem("p53").replace(observation={"sd": 20})
result = fe.infer(problem, fe.simulate(problem, steps=60, seed=0))

with rc_context(STYLE):
    figure = Figure((10, 3.3), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1, 1.1))
    plots.network(result, left)
    plots.evidence(result, right)
    figure.savefig(Path(__file__).with_name("result.png"), dpi=130, bbox_inches="tight")
