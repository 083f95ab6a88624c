"""Forecasts and rankings on published experiments, beside simple baselines.

Set FASTEEINFER_EXPERIMENTS to the folder that holds `gut25`, `gibson_healthy`, `gnw_yeast100` and `melanoma`,
and FASTEEINFER_SERIES to that of `stein2013` and `bucci2016_cdiff`. docs/accuracy.md says where they are
published. Running this module prints the figures of any studies named.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fasteeinfer as fe

from .real_networks import PROBLEMS, area, series_folder


def folder(study):
    if not (root := os.environ.get("FASTEEINFER_EXPERIMENTS")):
        raise NotImplementedError("FASTEEINFER_EXPERIMENTS is not set")  # asv's way to skip
    return Path(root) / study


def opened(names, network=None, **tables):
    return fe.Problem(network={"components": list(names), "unknown": "all"} | (network or {}), **tables)


def ridge(features, targets, penalty):
    from sklearn.linear_model import Ridge

    return Ridge(penalty).fit(features, targets).predict


def cross_validated(problem, data, folds):
    """The table, each trajectory's fold, and the figures that every study has."""
    start = time.perf_counter()
    table = fe.cross_validate(problem, data, folds)
    figures = {"seconds a fit": (time.perf_counter() - start) / folds, "coverage": table.scores.coverage[0]}
    return table, table.groupby("trajectory", sort=False).fold.first().to_numpy(), figures


def gut25():
    """Hours 16 to 48 from hour 0: the species' median correlation, and the error in log10 units."""
    rows = pd.read_csv(folder("gut25") / "2021_02_19_MultifunctionalDynamicData.csv")
    species = rows.columns[rows.columns.str.endswith("_OD")]
    seen = np.array(
        [each.sort_values("Time")[species] for _, each in rows.groupby("Experiments", sort=False)]
    )
    inoculated = seen[:, 0] > 0
    conditions = {str(number): {"off": list(species[~each])} for number, each in enumerate(inoculated)}
    problem = opened(species, conditions=conditions, observation={"model": "lognormal"})
    times = [[0, 16, 32, 48]] * len(seen)
    data = fe.Data.from_arrays(problem, list(seen), times=times, conditions=list(conditions))
    table, folds, figures = cross_validated(problem, data, 5)
    forecasts = {"ours": table["median"].to_numpy().reshape(seen.shape)}
    for name, penalty in (("ridge", 5), ("means", 1e9)):
        forecasts[name] = np.zeros(seen.shape)
        for fold, index in np.ndindex(5, len(species)):
            fitted = inoculated[:, index] & (folds != fold)
            predict = ridge(inoculated[fitted], np.log(seen[fitted, :, index] + 1e-3), penalty)
            forecasts[name][folds == fold, :, index] = np.exp(predict(inoculated[folds == fold])) - 1e-3
    later = np.where(seen > 0, seen, np.nan)[:, 1:].reshape(-1, len(species))
    for name, forecast in forecasts.items():
        forecast = forecast[:, 1:].reshape(later.shape).clip(0)
        figures[f"correlation, {name}"] = pd.DataFrame(later).corrwith(pd.DataFrame(forecast)).median()
        figures[f"error, {name}"] = np.sqrt(np.nanmean(np.log10((forecast + 1e-3) / (later + 1e-3)) ** 2))
    return figures


def _gibson_tables():
    """The samples of the four mice that were followed, and the counts of the taxa that last in two of
    them."""
    counts, samples, loads, treatments = (
        pd.read_csv(folder("gibson_healthy") / f"{name}.tsv", sep="\t", index_col=0)
        for name in ("counts", "metadata", "qpcr", "perturbations")
    )
    samples = samples.assign(
        reads=counts.sum(), load=np.exp(np.log(loads).mean(axis=1)), action="none"
    ).dropna()
    samples = samples[samples.subject.astype(str).isin(list("2345")) & (samples.time >= 1)]
    samples = samples.sort_values(["subject", "time"])
    for name, (start, end, _) in treatments.groupby(level=0).first().iterrows():
        samples.loc[(start <= samples.time) & (samples.time < end), "action"] = name
    counts = counts[samples.index].T
    is_seen = counts.div(samples.reads, axis=0) > 1e-4
    lasts = is_seen.groupby(samples.subject).apply(lambda mouse: mouse.rolling(7).sum().max() == 7)
    return samples, counts.loc[:, lasts.sum() >= 2]


def _gibson_ridge(samples, seen):
    """Each sample's logarithms from the last one's and the treatments, kept within the range that was
    fitted."""
    logs = np.log10(seen + 1e5)
    treatments = pd.get_dummies(samples.action).drop(columns="none").to_numpy(float)
    mice = samples.subject.to_numpy()
    forecast = np.empty(seen.shape)
    for out in (mice == name for name in np.unique(mice)):
        mean, sd = logs[~out].mean(0), logs[~out].std(0) + 0.05
        levels = (logs - mean) / sd
        rows = np.flatnonzero(~out[1:] & (mice[1:] == mice[:-1]))
        # A wider column is penalised less: a taxon's own by 0.01, the others' by 30 and a treatment by 1.
        widths = np.hstack([np.where(np.eye(len(sd)), 10, 30**-0.5), np.ones((len(sd), treatments.shape[1]))])
        features = np.hstack([levels, treatments])[rows]
        fits = [ridge(features * width, levels[rows + 1, taxon], 1) for taxon, width in enumerate(widths)]
        path = [levels[out][0]]
        for given in treatments[out][:-1]:
            following = [
                fit([np.append(path[-1], given) * width])[0] for fit, width in zip(fits, widths, strict=True)
            ]
            path.append(np.clip(following, levels[~out].min(0), levels[~out].max(0)))
        forecast[out] = 10 ** (np.array(path) * sd + mean) - 1e5
    return forecast


def gibson(as_counts=False):
    """A whole mouse from its first sample: the median over mice and taxa of the error in log10 units."""
    samples, counts = _gibson_tables()
    per_read = (samples.load / samples.reads).to_numpy()[:, None]
    seen = counts.to_numpy() * per_read
    actions = {name: {} if name == "none" else {"affects": "unknown"} for name in samples.action.unique()}
    problem = opened(
        counts, actions=actions, observation={"model": "negative-binomial" if as_counts else "lognormal"}
    )
    rows = pd.DataFrame(counts.to_numpy() if as_counts else seen, samples.index, counts.columns)
    rows = rows.assign(trajectory=samples.subject, time=samples.time, action=samples.action)
    rows = rows.assign(depth=samples.reads, load=samples.load) if as_counts else rows
    table, _, figures = cross_validated(problem, fe.read_data(rows.reset_index(drop=True), problem), 4)
    ours = table["median"].to_numpy().reshape(seen.shape) * (per_read if as_counts else 1)
    for name, forecast in (("ours", ours), ("ridge", _gibson_ridge(samples, seen))):
        squares = np.log10((forecast.clip(0) + 1e3) / (np.where(seen > 0, seen, np.nan) + 1e3)) ** 2
        figures[f"error, {name}"] = np.nanmedian(
            np.sqrt(pd.DataFrame(squares).groupby(samples.subject.to_numpy()).mean())
        )
    return figures


def gibson_counts():
    return gibson(as_counts=True)


def _mice(name, path):
    """Root mean square errors in log10 units."""
    problem = fe.load_problem(PROBLEMS / f"{name}_graded.toml")
    data = fe.read_data(series_folder() / path, problem)
    figures = {}
    for label, given in (("next sample", None), ("from the first", 1)):
        scores = fe.cross_validate(problem, data, given=given).scores
        figures |= {f"{label}, {row.forecast}": row.error for row in scores.itertuples()}
        figures[f"{label}, coverage"] = scores.coverage[0]
    return figures


def stein():
    return _mice("stein2013", "stein2013/raw_data.csv")


def bucci():
    return _mice("bucci2016", "bucci2016_cdiff/counts.txt")


def yeast(with_series=False):
    """The area under the precision-recall curve, and the mean square error of 45 unseen double knock-outs."""

    def table(name, **options):
        return pd.read_csv(folder("gnw_yeast100") / f"{name}.tsv", sep="\t", **options).dropna()

    singles, doubles = table("knockouts"), table("dualknockouts").to_numpy()
    genes, edges = singles.columns, table("goldstandard_signed", header=None)
    truth = pd.crosstab(edges[0], edges[1]).reindex(index=genes, columns=genes, fill_value=0).to_numpy() > 0
    designs = [{}, *({"off": [gene]} for gene in genes), *({"scale": {gene: 0.5}} for gene in genes)]
    conditions = {str(number): design | {"settle": "steady"} for number, design in enumerate(designs)}
    values = list(pd.concat([table("wildtype"), singles, table("knockdowns")]).to_numpy()[:, None])
    times, names = [[0]] * len(values), list(conditions)
    for series in table("timeseries").to_numpy().reshape(-1, 21, 101) if with_series else ():
        values.append(series[:, 1:])
        times.append(series[:, 0])
        names.append(None)
    problem = opened(genes, conditions=conditions)
    start = time.perf_counter()
    result = fe.infer(problem, fe.Data.from_arrays(problem, values, times=times, conditions=names))
    figures = {"seconds a fit": time.perf_counter() - start}
    chances = result.ranking.pivot(index="source", columns="target", values="probability").loc[genes, genes]
    figures["area, ours"] = area(chances.fillna(0).to_numpy(), truth)
    figures["area, z-scores"] = area(((singles - singles.mean()) / singles.std()).abs().to_numpy(), truth)

    pairs = table("dualknockouts_indexes").to_numpy() - 1
    changes = (singles - singles.median()).to_numpy()
    changes = changes * (np.abs(changes) > 2.5 * 1.48 * np.median(np.abs(changes), 0))
    forecasts = {
        "ours": [
            result.predict(off=genes[pair], condition="0", steps=1)["mean"][: len(genes)] for pair in pairs
        ],
        "adding the singles": (singles.median().to_numpy() + changes[pairs].sum(1)).clip(0),
    }
    is_free = (np.arange(len(genes))[:, None] != pairs[:, None]).all(2)
    return figures | {
        f"error, {name}": np.mean((np.array(each) - doubles)[is_free] ** 2)
        for name, each in forecasts.items()
    }


def yeast_with_series():
    return yeast(with_series=True)


def melanoma():
    """Drug combinations that were left out: the correlation over all the readings."""
    names = pd.read_csv(folder("melanoma") / "node_Index.csv", header=None)[0]
    doses = -pd.read_csv(folder("melanoma") / "pert.csv", names=names).iloc[:, 87:]
    seen = pd.read_csv(folder("melanoma") / "expr.csv", names=names).iloc[:, :87]
    problem = opened(names, {"inputs": list(doses), "settle": "steady"})
    data = fe.Data.from_arrays(problem, list(pd.concat([seen, doses], axis=1).to_numpy()[:, None]))
    table, folds, figures = cross_validated(problem, data, 5)
    forecasts = {
        "ours": table["mean"].to_numpy().reshape(len(seen), -1)[:, :87],
        "ridge": np.empty(seen.shape),
    }
    for out in (folds == fold for fold in range(5)):
        forecasts["ridge"][out] = ridge(doses[~out], seen[~out], 0.1)(doses[out])
    return figures | {
        f"correlation, {name}": np.corrcoef(seen.to_numpy().ravel(), each.ravel())[0, 1]
        for name, each in forecasts.items()
    }


STUDIES = {
    each.__name__: each
    for each in (gut25, gibson, gibson_counts, stein, bucci, yeast, yeast_with_series, melanoma)
}
FIGURES = {
    "gut25": (
        "correlation, ours",
        "correlation, ridge",
        "correlation, means",
        "error, ours",
        "error, ridge",
        "coverage",
    ),
    **dict.fromkeys(
        ("gibson", "gibson_counts"), ("error, ours", "error, ridge", "coverage", "seconds a fit")
    ),
    **dict.fromkeys(
        ("stein", "bucci"),
        tuple(
            f"{label}, {name}"
            for label in ("next sample", "from the first")
            for name in ("fasteeinfer", "no change", "mean course", "coverage")
        ),
    ),
    **dict.fromkeys(
        ("yeast", "yeast_with_series"),
        ("area, ours", "area, z-scores", "error, ours", "error, adding the singles", "seconds a fit"),
    ),
    "melanoma": ("correlation, ours", "correlation, ridge", "coverage"),
}


class Studies:
    """Each study is run once, and each figure is read from that run."""

    params, param_names, timeout = (
        [f"{study}: {name}" for study in FIGURES for name in FIGURES[study]],
        ["figure"],
        7200,
    )

    def setup_cache(self):
        return {f"{study}: {name}": value for study, run in STUDIES.items() for name, value in run().items()}

    def track_figure(self, found, figure):
        return float(found[figure])


if __name__ == "__main__":
    for study in sys.argv[1:] or STUDIES:
        print(study, "; ".join(f"{name} {value:.4g}" for name, value in STUDIES[study]().items()), flush=True)
