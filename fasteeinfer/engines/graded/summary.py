"""What a chain keeps after its burn-in, and from there to a result's tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from fasteeinfer.core import Ranked, Rows, Summary
from fasteeinfer.inference.accounts import no_experimenter_tables
from fasteeinfer.inference.lookahead import AccountSampler
from fasteeinfer.inference.sampling.trace import Agreement, Limits
from fasteeinfer.models.graded.dynamics import KEPT, PROCESS_NOISE, READING_NOISE, SETTLED_NOISE
from fasteeinfer.utils import AnyDict, Array, Floats, counted, descending, listed, log, printable

from .chain import GradedChain
from .design import GradedDesign
from .timeline import STEADY

PRESENT, POSITIVE, MEAN, SQUARE = range(4)  # a weight's moments
MOST_DRAWS, MOST_NUMBERS = 16, 250_000  # that a chain keeps
# Short chains each weigh one mode, so only their pooled error says anything.
LIMITS = Limits(iterations=20, standard_error=0.1, disagreement=np.inf, r_hat=np.inf)
DISPUTED = 0.15  # the standard error of an account's probability
LEAST_STABLE = 0.25  # the share of the draws that is kept, even if none is stable
INTERVAL = 0.05, 0.95
LISTED_SETTINGS = 200_000  # models times unknowns
NOTABLE_FACTOR = 0.2  # the sd of what a sample's readings share, in their own sds


@dataclass(eq=False)
class MomentTrace:
    """Sums over `count` iterations, and every `stride`th of them as a draw."""

    moments: Array  # [component, column, moment]
    levels: Floats  # [component then regulator, row]: with the activities
    bad: Floats  # [component, sample]
    accounts: Floats | None = None  # the chances of `AccountSampler`'s explanations, if the actions count
    count: int = 0
    stride: int = 1
    draws: dict[str, Array] = field(default_factory=dict)
    alike: dict[str, Array] = field(default_factory=dict)  # in every draw

    @classmethod
    def empty(cls, design: GradedDesign, stride: int = 1) -> "MomentTrace":
        moments = np.zeros((*design.weight_priors.chance.shape, 4), np.float32)
        nodes = len(design.held) + len(design.streams.regulators), len(design.timeline)
        return cls(
            moments, np.zeros(nodes, np.float32), np.zeros(design.readings.shape, np.float32), stride=stride
        )

    def add(self, chain: GradedChain, moments: Floats) -> None:
        if chain.chances is not None:
            self.accounts = chain.chances if self.accounts is None else self.accounts + chain.chances
        self.moments += moments
        self.levels += np.vstack([chain.position.levels, chain.position.streams])[: len(self.levels)]
        self.bad += chain.position.bad
        if self.count % self.stride == 0:
            self._keep(chain)
        self.count += 1

    def _keep(self, chain: GradedChain) -> None:
        at, timeline = chain.position, chain.design.timeline
        nodes = np.vstack([at.levels, at.streams[: chain.design.streams.hidden]], dtype=np.float32)
        draw = {
            "weights": at.weights.astype(np.float32),
            "forms": at.forms,
            "cause_weights": at.cause_weights,
            "kinetics": at.kinetics,
            "none": at.none,
            "window": chain.windows.times[at.window],
            "degrees_of_freedom": at.degrees_of_freedom,
            "factor_sd": at.factor_sd,
            "loop_gain": np.linalg.eigvals(chain.sweeper.jacobian).real.max(initial=0),
            "first": nodes[:, timeline.firsts],
            "last": nodes[:, timeline.lasts],
        }
        for name, each in draw.items():
            row = np.array([each])
            self.draws[name] = np.concatenate([self.draws[name], row]) if self.count else row
        if len(self.draws["weights"]) > min(max(MOST_NUMBERS // at.weights.size, 2), MOST_DRAWS):
            self.draws = {name: each[::2] for name, each in self.draws.items()}
            self.stride *= 2


def of_unknowns(design: GradedDesign, by_column: Floats) -> Floats:
    """[unknown, ...], from [component, column, ...]."""
    edges = design.problem.edges
    return by_column[:, design.columns.stream_of_component[edges.sources]][edges.places]


def edge_signs(design: GradedDesign, weights: Floats, forms: Floats) -> Floats:
    """[draw, unknown]. A weak effect is not an edge."""
    return of_unknowns(design, np.moveaxis(np.sign(weights) * (forms % 2 == 0), 0, -1)).T


def edge_agreement(traces: Sequence[MomentTrace], design: GradedDesign) -> Agreement:
    """Among thousands of edges some always differ between chains, so the errors are averaged over the edges,
    with their probabilities as weights."""
    chances = np.array([of_unknowns(design, each.moments[..., PRESENT]) / each.count for each in traces])
    counts = [each.count for each in traces]
    pooled = chances.mean(0, float)
    errors = chances.std(0, ddof=1) / np.sqrt(len(traces))
    error = float(pooled @ errors / max(pooled.sum(), 1))
    size = float(np.clip(pooled @ (1 - pooled) / (errors @ errors + 1e-30), len(traces), sum(counts)))
    apart = float(np.abs(chances - pooled).max(initial=0))
    r_hat = (1 + len(traces) / size) ** 0.5
    return Agreement(pooled, sum(counts), len(traces), min(counts), error, size, apart, r_hat, LIMITS)


def summarise(
    design: GradedDesign, traces: Sequence[MomentTrace], iterations: int, accounts: AccountSampler | None
) -> Summary:
    def pooled(name: str) -> Floats:
        return np.asarray(sum(getattr(each, name) / (each.count * len(traces)) for each in traces))

    timeline, edges = design.timeline, design.problem.edges
    moments = pooled("moments")
    of_edges = of_unknowns(design, moments).astype(
        float if isinstance(design.problem.unknowns, tuple) else np.float32
    )
    silent = design.silent[edges.places]
    places = edges.places[0][silent], edges.places[1][silent]
    of_edges[silent, PRESENT] = of_edges[silent, SQUARE] = edges.present[places]
    of_edges[silent, POSITIVE] = edges.present[places] * edges.positive[places]
    _open_directions(design, of_edges)
    marginals: Any = _log_marginals(design, of_edges, sum(each.count for each in traces))
    draws = {name: np.concatenate([each.draws[name] for each in traces]) for name in traces[0].draws}
    if "loop_gain" in draws:
        draws = _stable(draws)
    draws |= {name: each[None] for name, each in traces[0].alike.items()}
    tables = no_experimenter_tables()
    by_chain = []
    if accounts is not None:
        tables = accounts.tables(pooled("accounts"))
        by_chain = [
            [
                row["probability"]
                for row in accounts.tables(np.asarray(each.accounts) / each.count)["accounts"]
            ]
            for each in traces
        ]
    tables |= {"effects": _effects(design, moments, draws), "parameters": _parameters(design, draws)}
    levels, activities = np.split(pooled("levels").T[timeline.row_of_sample], [len(design.held)], 1)
    draws["smoothed"] = design.landmarks.values(levels)
    draws["activities"] = activities
    draws["regulators"] = design.streams.regulators
    draws["bad"] = np.maximum(pooled("bad").T[np.argsort(timeline.samples)], design.unreadable).astype(
        np.float16
    )
    draws["strength"] = _strengths(edges.positive[edges.places], of_edges)
    drawn = edge_signs(design, draws["weights"], draws["forms"]) if "weights" in draws else of_edges.T[:0]
    ranked = _leading(design, marginals, drawn)
    if isinstance(design.problem.unknowns, tuple):
        marginals = [
            row[: len(each.values)] for row, each in zip(marginals, design.problem.unknowns, strict=True)
        ]
    unranked = replace(ranked.only(np.zeros(len(ranked.settings), bool)), tied=0)
    diagnostics = _diagnostics(edge_agreement(traces, design), iterations, np.array(by_chain))
    diagnostics["notes"] += _findings(design, tables["effects"], moments, draws)
    return Summary(marginals, None, ranked, unranked, np.nan, tables, None, diagnostics, draws)


def _stable(draws: dict[str, Floats]) -> dict[str, Floats]:
    """Levels never reach a solution whose loops have a gain above 1, so such a draw would forecast wildly."""
    gains = draws["loop_gain"]
    is_stable = gains <= max(1, np.quantile(gains, LEAST_STABLE))
    return {name: each[is_stable] for name, each in draws.items()}


def _open_directions(design: GradedDesign, of_edges: Floats) -> None:
    """Between components whose rhythm is too fast for the samples, a link could run either way, or both."""
    edges = design.problem.edges
    if design.problem.is_genome or design.swinging.sum() < 2:
        return
    ends = edges.places[0], edges.sources[edges.places[1]]
    present, is_open = np.zeros((2, len(edges.present), len(edges.present)))
    present[ends] = of_edges[:, PRESENT]
    is_open[ends] = edges.opened[edges.places]
    is_open *= is_open.T * np.outer(design.swinging, design.swinging)
    shared = np.maximum(present, present.T) / (2 - edges.share)
    of_edges *= np.where(is_open, shared / np.maximum(present, 1e-30), 1)[ends][:, None]


def _log_marginals(design: GradedDesign, of_edges: Floats, count: int) -> Floats:
    """[unknown, setting]. With a trace of the prior, so that a value never drawn is not called impossible."""
    edges = design.problem.edges
    present = of_edges[:, PRESENT].clip(0, 1)
    positive = of_edges[:, POSITIVE].clip(0, present)
    chances = np.stack([present - positive, 1 - present, positive], 1)
    chances += 0.01 / count * edges.priors()
    return log(edges.by_setting(chances) / (1 + 0.01 / count))


def _strengths(positive: Floats, of_edges: Floats) -> Floats:
    """[mean or low or high, unknown]: each weight if it is present, from its first two moments."""
    mean, square = (of_edges[:, k] / np.maximum(of_edges[:, PRESENT], 1e-30) for k in (MEAN, SQUARE))
    sd = np.sqrt(np.maximum(square - mean**2, 0))
    bounds = np.array([mean + float(ndtri(share)) * sd for share in (0.5, *INTERVAL)])
    np.maximum(bounds, 0, out=bounds, where=positive == 1)
    return np.minimum(bounds, 0, out=bounds, where=positive == 0)


def _leading(design: GradedDesign, logs: Floats, signs: Floats) -> Ranked:
    """The network of each edge's likeliest value, then those drawn, by their edges' chances multiplied."""
    count = len(logs)
    drawn = [logs.argmax(1).astype(np.int8), *design.problem.edges.settings(signs)]
    settings = np.array(list({row.tobytes(): row for row in drawn}.values()))
    log_posterior = logs[np.arange(count), settings].sum(1, float)
    order = descending(log_posterior)[: max(2, LISTED_SETTINGS // max(count, 1))]
    unscored = np.full(len(order), np.nan)
    return Ranked(settings[order], unscored, unscored, log_posterior[order], 1)


def _effects(design: GradedDesign, moments: Floats, draws: dict[str, Floats]) -> Rows:
    """Every effect of a stated action; and of what was found unasked, those that are likelier than not."""
    streams, columns, timeline = design.streams, design.columns, design.timeline
    windows = np.quantile(draws.get("window", [0]), 0.5, 0, method="nearest")
    origins = (timeline.times - design.clock.step * timeline.clock)[timeline.firsts, None]
    times = (origins + design.clock.step * windows).round(9)
    cultures = [None] * len(streams) + columns.own_culture.tolist()
    rows = []
    for column in range(streams.first_push, len(columns)):
        push = streams.pushes[columns.stream_of_column[column] - streams.first_push]
        culture = cultures[column]
        begin, end = (
            times[culture].tolist() if push.kind == "found" and culture is not None else (np.nan, np.nan)
        )
        if push.kind in ("course", "scale") or push.own != (culture is not None) or begin >= end:
            continue
        for target in push.targets or np.flatnonzero(design.movable).tolist():
            chance, _, mean, _ = moments[target, column].tolist()
            if push.kind == "action" or chance > 0.5:
                rows.append(
                    {
                        "action": push.name,
                        "trajectory": None
                        if culture is None
                        else design.data.trajectories[timeline.trajectories[culture]],
                        "target": design.problem.components[target],
                        "probability": min(chance, 1.0),
                        "mean": mean,
                        "begin": begin,
                        "end": end,
                    }
                )
    return sorted(rows, key=lambda row: -row["probability"])


def _parameters(design: GradedDesign, draws: dict[str, Floats]) -> Rows:
    """A half-life is in the data's time units, and the noises are sds on the transformed readings' scale."""
    if design.problem.is_genome:
        return []
    names, scale = design.problem.components, design.scale
    kinetics = draws["kinetics"][:, : len(names)]
    by_kind = {
        "half_life": (KEPT, design.clock.step * np.log(2) / np.logaddexp(0, -kinetics[..., KEPT])),
        "process_noise": (PROCESS_NOISE, scale.unit * np.exp(kinetics[..., PROCESS_NOISE] / 2)),
        "reading_noise": (READING_NOISE, scale.unit * np.exp(kinetics[..., READING_NOISE] / 2)),
        "steady_noise": (SETTLED_NOISE, scale.unit * np.exp(kinetics[..., SETTLED_NOISE] / 2)),
    }
    by_name = {
        f"{kind}({names[index]})": values[:, index]
        for kind, (part, values) in by_kind.items()
        for index in np.flatnonzero(design.measured & (np.ptp(kinetics[..., part], axis=0) > 0))
        if part != SETTLED_NOISE or (design.timeline.kind_of_row == STEADY).any()
    }
    for stream, push in enumerate(design.streams.pushes, design.streams.first_push):
        for target in push.targets or () if push.kind == "scale" else ():
            by_name[f"scale({names[target]}, {push.name})"] = _factors(design, draws, target, stream)
    values = np.reshape(list(by_name.values()), (-1, len(kinetics)))
    columns = np.vstack([np.median(values, 1), values.std(1), np.quantile(values, INTERVAL, 1)]).T.tolist()
    keys = "parameter", "estimate", "standard_error", "low", "high"
    return [
        dict(zip(keys, (name, *found), strict=True)) for name, found in zip(by_name, columns, strict=True)
    ]


def _factors(design: GradedDesign, draws: dict[str, Floats], target: int, stream: int) -> Floats:
    """An unknown `scale` is fitted as a push. This is the factor that moves a typical level as far."""
    pushes, scale = draws["weights"][:, target, stream].astype(float), design.scale
    if scale.power == 0:
        return np.exp(pushes * scale.unit[target])
    is_untouched = design.pushes[stream - design.streams.first_push] == 0
    seen = design.rough_levels[target, is_untouched & ~np.isnan(design.rough_levels[target])]
    usual = (seen.mean() if seen.size else 0) - design.landmarks.none[target]
    return np.maximum(1 + pushes / usual, 0) ** (1 / scale.power)


def _findings(design: GradedDesign, effects: Rows, moments: Floats, draws: dict[str, Floats]) -> list[str]:
    def names(flags: Array) -> str:
        return printable(listed(np.array(design.problem.components)[flags].tolist(), 8))

    notes = []
    if found := [row for row in effects if not np.isnan(row["begin"]) and row["probability"] > 0.9]:
        begin, end = np.quantile([[row["begin"], row["end"]] for row in found], 0.5, 0, method="nearest")
        notes.append(
            f"Something that the problem does not mention seems to push some components from time "
            f"{begin:g} to {end:g}. It was allowed for, and is listed among the effects."
        )
    caused = moments[:, design.streams.of_causes, PRESENT].sum(1) > 0.9
    if caused.sum() > 1:
        notes.append(f"Something unmeasured seems to move {names(caused)}. It was allowed for.")
    if design.courses.sizes:
        notes.append(
            f"The series share a course in time for {names(np.any(design.courses.sizes, 0))}. "
            "Edges into those rest only on what differs between the series."
        )
    if not design.problem.is_genome and design.swinging.sum() > 1:
        notes.append(
            f"The samples are too far apart to follow {names(design.swinging)}, so both directions between "
            "those stay open."
        )
    if repeats := len(design.data.trajectories) - len(design.timeline.trajectories):
        notes.append(
            f"{counted(repeats, 'trajectory', 'trajectories')} differed from an earlier one only by reading "
            "noise, and counted as further readings of the same culture."
        )
    if np.median(draws.get("factor_sd", 0)) > NOTABLE_FACTOR and design.scale.whole is None:
        notes.append(
            "The readings of a sample rise and fall together, as its amount would. It was allowed for."
        )
    return notes


def _diagnostics(agreement: Agreement, iterations: int, accounts: Floats) -> AnyDict:
    """`accounts` holds their probabilities in each chain, and is empty unless the actions count."""
    faults = []
    if accounts.size and accounts.std(0, ddof=1).max() / np.sqrt(agreement.chains) > DISPUTED:
        faults.append("the runs disagree on whether an expert chose the actions")
    note = (
        f"Over {agreement.chains} independent runs, a likely edge's probability has a standard error of "
        f"{agreement.standard_error:.3f}."
    )
    return agreement.diagnostics(iterations, faults) | {"notes": [note]}
