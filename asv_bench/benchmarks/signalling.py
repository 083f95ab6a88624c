"""CellNOpt's two studies, from the problem that `init` drafts for each table and its network."""

import sys
import tempfile
import time
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

from click.testing import CliRunner

import fasteeinfer as fe
from fasteeinfer.cli import main

FOLDER = Path(__file__).parents[3] / "shared" / "data" / "experiments" / "signalling"
CASPO = 0.0395  # the mean squared error of the best Boolean network of LiverDREAM that caspo finds
# In ToyPB, each of these edges is on every route from some stimulus to a readout that responds to it.
ONLY_ROUTES = (
    "egf egfr sos ras raf1 mek erk",
    "egfr pi3k akt gsk3",
    "map3k1 mkk7 jnk cjun ap1",
    "tnfa tnfr traf2 map3k7 nik ikk ikb nfkb",
    "mkk4 p38",
)


def drafted(name):
    table = FOLDER / f"MD-{name}.csv"
    if not table.exists():
        raise NotImplementedError("the signalling studies are not in ../shared/data")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "problem.toml"
        arguments = ["init", table, "--network", FOLDER / f"PKN-{name}.sif", "--out", path]
        CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        problem = fe.load_problem(path)
    return problem, fe.read_data(table, problem)


def fitted(name, **options):
    problem, data = drafted(name)
    began = time.perf_counter()
    result = fe.infer(problem, data, **options)
    return result, time.perf_counter() - began


def squared_error(table, column="mean"):
    later = table[table.time > 0]
    return float(((later[column] - later.reading) ** 2).mean())


def liver(**options):
    result, seconds = fitted("LiverDREAM", **options)
    error = squared_error(result.forecast(result.data))
    return {"seconds": seconds, "converged": result.diagnostics["converged"], "error": error, "caspo": CASPO}


def left_out(name, **options):
    table = fe.cross_validate(*drafted(name), iterations=200, **options)
    return {column: squared_error(table, column) for column in ("mean", "no_change", "mean_course")}


def toy(**options):
    result, seconds = fitted("ToyPB", **options)
    chances = result.ranking.set_index(["source", "target"]).probability
    routes = [route.split() for route in ONLY_ROUTES]
    least = min(chances[edge] for route in routes for edge in pairwise(route))
    return {"seconds": seconds, "converged": result.diagnostics["converged"], "least probability": least}


STUDIES = {
    "liver": liver,
    "liver_left_out": partial(left_out, "LiverDREAM"),
    "toy": toy,
    "toy_left_out": partial(left_out, "ToyPB"),
}


class Signalling:
    params = (
        *("liver: seconds", "liver: converged", "liver: error", "liver: caspo"),
        *("liver_left_out: mean", "liver_left_out: no_change", "liver_left_out: mean_course"),
        *("toy: seconds", "toy: converged", "toy: least probability"),
        *("toy_left_out: mean", "toy_left_out: mean_course"),
    )
    param_names = ("figure",)
    timeout = 1800

    def setup_cache(self):
        with warnings.catch_warnings(action="ignore", category=fe.ConvergenceWarning):
            return {name: study() for name, study in STUDIES.items()}

    def track_figure(self, found, figure):
        study, name = figure.split(": ")
        return float(found[study][name])


if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        print(name, STUDIES[name](), flush=True)
