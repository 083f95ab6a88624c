"""A result's answer and its main tables. The terminal, a notebook and the page all begin with these."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from fasteeinfer.core import Posterior, Rows
from fasteeinfer.explain.fit import verdict
from fasteeinfer.explain.tables import (
    MOST_EDGES,
    SMALL,
    SURE,
    Claim,
    Split,
    claims,
    ranking,
    statement,
    timing_rows,
    unconverged,
)
from fasteeinfer.utils import (
    FEW,
    LINE,
    MANY,
    SEVERAL,
    Alert,
    Block,
    Bullets,
    InputError,
    Section,
    bar,
    chance,
    counted,
    listed,
    printable,
    remembered,
    table,
    wrapped,
)
from fasteeinfer.utils.blocks import records

if TYPE_CHECKING:
    import pandas as pd


Writers = dict[str, Callable[[Posterior], Iterable[Block]]]  # by title

NEGLIGIBLE = 0.01  # a probability that earns no row
LIKELY = 0.75  # from which an edge earns a row among many, and a sign is named


def sections(result: Posterior, writers: Writers) -> Iterator[Section]:
    """One that has nothing to say is left out, as is a table with no rows."""
    for title, write in writers.items():
        try:
            blocks = [block for block in write(result) if getattr(block, "rows", True)]
        except InputError as error:  # it does not cost the rest of the document
            blocks = [f"Left out: {error}."]
        if blocks:
            yield Section(title, blocks)


def summary(result: Posterior) -> Iterator[Section]:
    """It starts no search and draws nothing."""
    title = f"{result.problem.name}: {result.likelihood} likelihood, {result.search} search"
    return sections(result, {"": alerts, title: answer, **FINDINGS, "Notes": notes})


def as_html(template: str, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fasteeinfer", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template(template).render(**values)


def alerts(result: Posterior) -> list[Alert]:
    every = unconverged(result), *verdict(result).alerts, *result.diagnostics.get("cautions", ())
    return [Alert(text) for text in every if text]


def notes(result: Posterior) -> Iterator[Block]:
    if every := (*result.notes, *result.diagnostics.get("notes", ())):
        yield Bullets(every)


@remembered
def answer(result: Posterior) -> list[str]:
    """At most six lines: what is known, how well it forecasts, and what to do next."""
    if unconverged(result):
        return ["There is no answer yet. What follows shows where the search had got to: do not quote it."]
    writers = _what_was_done, _the_rest, _who_chose, _forecasts, _next_step
    others = [text for write in writers if (text := write(result))]
    room = FEW - sum(len(wrapped(text, LINE)) for text in others)
    return list(filter(None, [_known(result, min(room, 3)), *others]))


def _line(start: str, items: list[str], room: int = 1) -> str:
    """As many as fit in so many lines of a terminal, and at least one."""
    counts = range(min(len(items), MANY), 0, -1)
    lines = [f"{start} {listed(items, count)}." for count in counts]
    return next((line for line in lines if len(wrapped(line, LINE)) <= room), lines[-1])


def _stated(found: list[Claim]) -> list[str]:
    return [
        f"{claim.statement} ({'' if place else 'probability '}{chance(claim.probability)}"
        f"{', on the actions alone' if claim.split.actions_alone else ''})"
        for place, claim in enumerate(found)
    ]


def _is_from_input(claim: Claim, result: Posterior) -> bool:
    return any(claim.unknown.source == result.problem.components[index] for index in result.problem.inputs)


def _is_likely(claim: Claim) -> bool:
    return claim.informed and claim.probability > 0.5 and not claim.absent


def is_whole(result: Posterior) -> bool:
    """Whether every unknown has a claim. Of a genome's edges, only the likeliest do."""
    return len(claims(result)) == len(result.problem.unknowns)


def is_crowded(result: Posterior) -> bool:
    """Whether single edges are too many to tell the story."""
    sure = sum(c.established and not c.absent and c.unknown.kind == "edge" for c in claims(result))
    return sure > (MOST_EDGES if is_whole(result) else 0)


def _regulons(result: Posterior) -> list[tuple[str, Any, int]]:
    """Each regulator with its sure targets, and how many of them it activates; the largest first."""
    _, sources, targets, chances = result.problem.unknown_edges(result.summary.log_marginals)
    places = defaultdict(list)
    for place in np.flatnonzero(chances[:, 1] <= 1 - SURE):
        places[sources[place]].append(place)
    regulons = [(name, targets[own], sum(chances[own, 2] > 0.5)) for name, own in places.items()]
    return sorted(regulons, key=lambda regulon: -len(regulon[1]))


def _known(result: Posterior, room: int) -> str:
    if not result.problem.unknowns:
        rows = result.rows("parameters")
        if estimates := [
            f"{row['parameter']} = {row['estimate']:.3g}" for row in rows if math.isfinite(row["estimate"])
        ]:
            return _line("Estimates:", estimates, room)
        if rows:
            return "These data identify no parameter."
        if math.isfinite(result.log_evidence):
            return f"Nothing was unknown. The log-likelihood is {result.log_evidence:,.2f}."
        return "Nothing was unknown."
    if is_crowded(result):
        sizes = {name: len(targets) for name, targets, _ in _regulons(result)}
        start = f"{sum(sizes.values()):,} edges have probability {SURE} or more. The most targets:"
        return _line(start, [f"{name} ({size:,})" for name, size in sizes.items()], min(room, 2))
    found = [claim for claim in claims(result) if not _is_from_input(claim, result)]
    likely = list(filter(_is_likely, found))
    if news := [c for c in likely if c.established] or likely or [c for c in found if c.established]:
        return _line("Supported:" if news[0].established else "Likely, not settled:", _stated(news), room)
    return "These data do not settle any of the unknowns." if len(found) == len(claims(result)) else ""


def _likely(result: Posterior, name: str, least: float = 0.5) -> Rows:
    """The rows of one of its tables whose probability is above `least`."""
    return [row for row in result.rows(name) if row["probability"] > least]


def _asked(result: Posterior) -> list[str]:
    """The actions whose targets were left open. A target that was given has probability 1."""
    doubted = {row["action"] for row in result.rows("effects") if row["probability"] < 1}
    return [name for name in result.problem.action_names if name in doubted]


def _what_was_done(result: Posterior) -> str:
    """By inputs and by actions."""
    asked = _asked(result)
    items = _stated(
        [claim for claim in claims(result) if _is_likely(claim) and _is_from_input(claim, result)]
    )
    said = ""
    for row in _likely(result, "effects"):
        if row["action"] in asked:
            start = f"{row['action']} {'raises' if row['mean'] > 0 else 'lowers'} "
            items.append(f"{start * (start != said)}{row['target']} ({chance(row['probability'])})")
            said = start
    if items:
        return _line("Effects:", items)
    return f"No target of {listed(asked, 2)} is more likely than not." if asked else ""


def _the_rest(result: Posterior) -> str:
    found = claims(result)
    ranked = result.summary.by_posterior
    if not (found and is_whole(result)):
        return ""
    size = counted(result.problem.n_candidates, "candidate model")
    best = math.exp(ranked.log_posterior[0])
    if ranked.tied > 1 and best > NEGLIGIBLE:
        return f"Of {size}, {ranked.tied:,} are tied for first place, each with probability {chance(best)}."
    counts = Counter(map(_standing, found))
    sentences = []
    if not all(claim.established for claim in found) or counts["ruled out"]:
        sentences.append(
            f"Of {counted(len(found), 'unknown')}: {listed([f'{counts[key]:,} {key}' for key in counts])}."
        )
    if best > NEGLIGIBLE and not result.problem.description.has_levels:
        sentences.append(f"The best {'model' if sentences else f'of {size}'} has probability {chance(best)}.")
    return " ".join(sentences)


def _standing(claim: Claim) -> str:
    if claim.established:
        return "ruled out" if claim.absent else "supported"
    return "open" if claim.informed else "near the prior"


def _who_chose(result: Posterior) -> str:
    """If one account of the actions prevails for everyone."""
    if result.likelihood != "robust" or result.job.method.account is not None:
        return ""
    likeliest = _likely(result, "accounts")
    people = len(set(result.data.people))
    if len(likeliest) != people or len({row["account"] for row in likeliest}) > 1:
        return ""
    least = chance(min(row["probability"] for row in likeliest))
    return f"The actions fit {likeliest[0]['meaning']} ({least}{' or more' * (people > 1)})."


def _forecasts(result: Posterior) -> str:
    checked = verdict(result)
    if ratios := [f'{ratio:.2f} of "{name}"' for name, ratio in checked.forecast_errors.items()]:
        return _line("Forecast error on these data is", ratios)
    if checked.fits:
        return "It forecasts each next step as well as it expects to: no sign of misfit."
    if checked.fits is None and result.problem.description.has_levels:
        return "Its forecasts were not checked here: the cross-validate command does that."
    return ""


def _next_step(result: Posterior) -> str:
    if not is_whole(result):
        return (
            "Next: save every edge with --ranking, and test the targets of the regulators that matter to you."
        )
    if not any(claim.unknown.kind in ("edge", "rule") and not claim.established for claim in claims(result)):
        return ""
    if result.problem.n_components > SMALL:
        return "Next: the next-experiments command picks the experiments that should teach most."
    from fasteeinfer.explain.advice import next_experiments

    with suppress(InputError):  # it cannot be simulated, or was stored without its model
        best = next_experiments(result, 1, samples=100).iloc[0]
        if best.settles:
            return _line(f"Next experiment: {best.experiment}, to learn about", list(best.settles))
    return ""


# The tables.


def _verdict_on(claim: Claim, result: Posterior) -> str:
    if unconverged(result):
        return "not converged"
    return f"{_standing(claim)}{', tied' * bool(claim.tied)}{' *' * int(claim.split.actions_alone)}"


def _edges(result: Posterior) -> Iterator[Block]:
    """Of many, only those that are likely."""
    edges = ranking(result)
    edges.sort(key=lambda edge: (-min(edge["probability"], 0.99), -abs(edge.get("strength", 0))))
    by_ends = {(c.unknown.source, c.unknown.target): c for c in claims(result) if c.unknown.kind == "edge"}
    marginals = {position: pair for position, _, *pair in result.listed}
    are_many = len(edges) > SEVERAL or result.problem.description.has_levels
    rows: Rows = []
    for edge in edges[:MANY]:
        probability = edge["probability"]
        if are_many and len(rows) >= FEW and (probability < LIKELY or unconverged(result)):
            break
        claim = by_ends[edge["source"], edge["target"]]
        signs = np.sign(claim.unknown.values)
        sign = edge["sign"] if claim.chances[signs == edge["sign"]].sum() >= LIKELY * probability else 0
        row: Any = {
            "edge": claim.unknown.name,
            "if present": ("either", "activates", "represses")[sign],
            "verdict": _verdict_on(claim, result),
            "present": bar(probability),
        }
        if "strength" in edge:
            row["strength"] = sign and f"{edge['strength']:+.2f}"
            row["90% interval"] = f"{edge['low']:+.2f} to {edge['high']:+.2f}"
        full, measured = marginals[claim.position]
        rows.append(row | _split(result, Split.of(claim.unknown, full, measured, signs != 0)))
    yield from _with_key(rows, 3, len(edges) + len(result.problem.unknowns) - len(claims(result)))


def _regulators(result: Posterior) -> Iterator[Block]:
    if is_crowded(result) and not unconverged(result):
        rows = (
            [name, listed(targets, 4), f"{len(targets):,}", f"{up:,}"]
            for name, targets, up in _regulons(result)
        )
        yield table(
            ["regulator", f"targets with probability {SURE} or more", "count", "activated"], rows, 2, SEVERAL
        )


def _with_key(rows: Rows, left: int, total: int = 0) -> Iterator[Block]:
    yield records(rows, left, MANY, total)
    if rows and "actions" in rows[0]:
        yield "Log-odds are split between the measurements, with the prior, and the actions. +3 is 20 to 1."
    if any("*" in row["verdict"] for row in rows):
        yield "* This rests on the actions alone."


def _split(result: Posterior, split: Split) -> dict[str, str]:
    if result.likelihood == "conventional":
        return {}
    return {"measurements": f"{split.from_measurements:+.1f}", "actions": f"{split.from_actions:+.1f}"}


def _effects(result: Posterior) -> Iterator[Block]:
    given = set(result.problem.action_names).difference(_asked(result))
    rows = [
        {
            "action": row["action"]
            + ("" if math.isnan(row["begin"]) else f", {row['begin']:g} to {row['end']:g}"),
            "trajectory": row["trajectory"],
            "target": row["target"],
            "probability": "given" if row["action"] in given else bar(row["probability"]),
            "mean push": f"{row['mean']:+.2f}",
        }
        for row in _likely(result, "effects")
        if row["action"] != "(offset)"
    ]
    yield records(rows, 3, MANY)


def _unknowns(result: Posterior) -> Iterator[Block]:
    """All but the edges. Of many, only those that the data bear on."""
    found = [claim for claim in claims(result) if claim.unknown.kind != "edge"]
    rows = [
        {
            "likeliest value": claim.statement,
            "verdict": _verdict_on(claim, result),
            "prior": chance(claim.unknown.prior[claim.setting]),
            "probability": bar(claim.probability),
            **_split(result, claim.split),
        }
        for claim in found
        if claim.informed or len(found) <= FEW
    ]
    return _with_key(rows, 2)


def _timing(result: Posterior) -> Iterator[Block]:
    """Where it is not simply the paper's."""
    rows = [row for row in timing_rows(result) if row["probability"] >= NEGLIGIBLE]
    if any((row["inertia"], row["substeps"]) != (0, 1) for row in rows):
        yield (
            "Between two steps of the data the network updates `substeps` times, and at each update a "
            "component keeps its value with probability `inertia`."
        )
        cells = ([f"{row['inertia']:g}", row["substeps"], bar(row["probability"])] for row in rows)
        yield table(["inertia", "substeps", "probability"], cells, 0)


def _models(result: Posterior) -> Iterator[Block]:
    """Down to the first that is negligible. A graded network's only repeat its edges."""
    ranked = result.summary.by_posterior
    unknowns = result.problem.unknowns
    scored = not math.isnan(ranked.log_likelihood[0])
    shares = np.exp(ranked.log_posterior)
    count = sum(shares[:FEW] > NEGLIGIBLE)
    if not unknowns or result.problem.description.has_levels or not (scored or count):
        return
    if ranked.tied > 1:
        yield f"{ranked.tied:,} models are tied for first place. Their order here means nothing."
    if scored and math.isnan(result.log_evidence):
        yield "These are the best models that the sampler met. Their true posteriors are lower than shown."
    rows = []
    for rank, settings in enumerate(ranked.settings[: max(count + 1, min(ranked.tied, MANY))]):
        changed = np.flatnonzero(settings != ranked.settings[0])
        changes = listed([statement(unknowns[index], settings[index]) for index in changed], 4, "; ")
        rows.append(
            {
                "model": f"as the best, but {changes}" if rank else "the best",
                "posterior": bar(shares[rank]),
                "log-likelihood": scored and f"{ranked.log_likelihood[rank]:,.2f}",
            }
        )
    yield records(rows, 1)


def _experimenters(result: Posterior) -> Iterator[Block]:
    if result.likelihood == "conventional":
        return

    def chances(title: str, rows: Rows, text: str) -> Block:
        cells = [
            {
                "experimenter": row["experimenter"],
                title: text.format(**row),
                "probability": bar(row["probability"]),
            }
            for row in rows
        ]
        return records(cells, 2)

    accounts = _likely(result, "accounts", NEGLIGIBLE)
    if result.likelihood != "robust":
        yield Alert(
            f"The {result.likelihood} likelihood assumes that an expert who sees the true state chose the "
            "actions. If they followed a protocol it can be sure of a wrong model: the robust one checks."
        )
    elif _who_chose(result) not in answer(result) or accounts != _likely(result, "accounts"):
        if result.job.method.account is not None:
            yield "The account was pinned, so it is an assumption."
        yield chances("account", accounts, "{account}: {meaning}")
    yield chances(
        "a biased expert appears to believe", _beliefs(result), "{belief} (the data favour another value)"
    )
    if result.problem.expert and result.problem.expert.goals[1:]:
        yield chances("goal, if an expert", _likely(result, "goals", NEGLIGIBLE), "{goal}")
    rows = [
        {
            "experimenter": row["experimenter"],
            "confidence, if an expert": f"{row['estimate']:.3g}",
            "posterior mean": f"{row['mean']:.3g}",
            "90% interval": f"{row['low']:.3g} to {row['high']:.3g}",
        }
        for row in result.rows("confidence")
    ]
    yield records(rows, 2)


def _beliefs(result: Posterior) -> Rows:
    """Of those who may well be biased, the beliefs that differ from the inferred model."""
    by_name = {claim.unknown.name: claim for claim in claims(result)}
    biased = [row["experimenter"] for row in _likely(result, "accounts", 0.1) if row["account"] == "biased"]
    beliefs = []
    for row in _likely(result, "believed"):
        claim = by_name[row["unknown"]]
        setting = claim.unknown.values.index(row["value"])
        if row["experimenter"] in biased and setting != claim.setting:
            beliefs.append(row | {"belief": statement(claim.unknown, setting)})
    return beliefs


def estimates(result: Posterior) -> Iterator[Block]:
    """Of continuous unknowns."""
    if not (rows := result.rows("parameters")):
        return

    def cells(name: str, estimate: float, error: float, low: float, high: float) -> list[str]:
        if math.isnan(error):
            why = "at a bound" if name in result.diagnostics.get("at_bound", ()) else "not identified"
            return [name, "" if math.isnan(estimate) else f"{estimate:.5g}", "", why]
        return [name, f"{estimate:.5g}", f"{error:.3g}", f"{low:.4g} to {high:.4g}"]

    fitted = result.search == "fit"
    header = ("estimate", "standard error") if fitted else ("posterior mean", "standard deviation")
    yield table(["parameter", *header, "90% interval"], (cells(*row.values()) for row in rows))
    if fitted:
        best = result.summary.by_likelihood
        total = best.log_likelihood[0]
        actions = total - best.transition[0]
        split = f", of which the actions' part is {actions:,.3f}" if actions else ""
        yield f"The greatest log-likelihood is {total:,.3f}{split}."
    elif not unconverged(result) and math.isfinite(result.log_evidence):
        yield f"The log of the evidence is about {result.log_evidence:,.1f}."


FINDINGS: Writers = {
    # A network's are not what was asked, so they wait for the end of the page.
    "Continuous unknowns": lambda result: () if result.problem.description.is_network else estimates(result),
    "The regulators": _regulators,
    "The likeliest edges": _edges,
    "What the actions did": _effects,
    "Unknowns": _unknowns,
    "Timing": _timing,
    "Leading models": _models,
    "Who chose the actions": _experimenters,
}


def attractor_blocks(found: "pd.DataFrame", most: int) -> Iterator[Block]:
    """For the page and the command. What many attractors share is said once."""
    if "stable" in found:
        yield "With no noise and no action:"
        states = (
            ["stable" if row.stable else "unstable", listed(row.on) or "nothing", bar(row.probability)]
            for row in found.itertuples()
        )
        yield table(["steady state", "high", "probability"], states, 2, most)
        return
    shown = found[:most]
    shared = [name for names in shown.on[:1] for name in names if all(name in on for on in shown.on)]
    if len(shown) < 2 or len(shared) < 4:
        shared = []
    rows = [
        {
            "kind": f"cycle of {len(row.states)}" if row.kind == "cycle" else row.kind,
            "always on": listed([name for name in row.on if name not in shared])
            or "nothing" + " else" * bool(shared),
            "varying": listed(row.varying),
            "probability": bar(row.probability),
            "basin": "" if np.isnan(row.share) else f"{row.share:.1%}",
        }
        for row in found.itertuples()
    ]
    yield "With no noise and no action, and with every component updated at once:"
    yield records(rows, 3, most)
    if shared:
        yield f"On in all of these: {listed(shared)}."
    if not found.attrs["complete"]:
        yield "Some models have more attractors than were listed, so these probabilities are lower bounds."
