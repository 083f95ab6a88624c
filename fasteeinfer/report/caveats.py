"""The parts of a report that say how far to trust it."""

import math
from collections.abc import Iterator

import numpy as np

from fasteeinfer import __version__
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.claims import claims, disputed_rules
from fasteeinfer.explain.evidence import MOST_CANDIDATES
from fasteeinfer.explain.fit import spread_excerpt, verdict
from fasteeinfer.explain.identifiability import assess
from fasteeinfer.explain.states import surprises
from fasteeinfer.report import inputs
from fasteeinfer.utils.blocks import Block, Bullets, table
from fasteeinfer.utils.formatting import counted, listed, value_text

SURPRISES, TWINS = 3, 3
PROSE = "warning", "notes"  # diagnostics that the page shows as sentences
POLICY_WORK = 1 << 20  # classes x hidden states that are worth solving again


def fit(result: Posterior) -> Iterator[Block]:
    yield "Probabilities only compare the candidates with each other. This asks whether any will do."
    yield verdict(result).text
    if verdict(result).fits is not None:
        part, _, settled = spread_excerpt(result)
        steps = surprises(part, None)
        steps = (
            steps[settled[part.data.recorded()][steps.row]]
            .groupby("kind", sort=False)
            .head(SURPRISES)
            .itertuples()
        )
        rows = (
            [s.trajectory, f"{s.time:g}", _surprising(s.kind, s.subject, s.value), f"{s.surprise:.1f}"]
            for s in steps
        )
        yield table(["trajectory", "time", "the most surprising steps", "surprise (nats)"], rows, left=3)


def _surprising(kind: str, subject: str, value: float) -> str:
    if kind == "action":
        return f"the action {subject}, which had probability {value:.2g}"
    return f"the reading of {subject}, {value:.4g}" if math.isfinite(value) else f"the reading of {subject}"


def ambiguities(result: Posterior) -> Iterator[Block]:
    problem, ranked, items = result.problem, result.summary.by_posterior, []
    if not problem.unknowns:
        return
    if "classes" in result.diagnostics and (classes := result.diagnostics["classes"]) < problem.n_candidates:
        items.append(
            f"The {counted(problem.n_candidates, 'candidate')} behave in only {counted(classes, 'way')}. "
            "No amount of data separates those that behave alike: only the prior does."
        )
    if ranked.tied > 1:
        items.append(f"{ranked.tied:,} models are tied for first place.")
        if disputed := disputed_rules(result):
            items[-1] += f" Their rules for {listed(disputed)} differ, so other data could separate them."
    if untouched := [claim.unknown.name for claim in claims(result) if not claim.informed]:
        items.append(f"These data changed the odds by less than 3 to 1 for {listed(untouched, 20)}.")
    if flat := problem.description.flat(result.data):
        items.append(f"The readings of {listed(flat, 30)} show no sign of two levels, so they say nothing.")
    yield Bullets(items) if items else "There is no tie for first place, and the data bear on every unknown."
    yield from _twins(result)
    yield from _policy(result)


def _twins(result: Posterior) -> Iterator[Block]:
    """Other values for the first model that would leave its dynamics as they are."""
    problem, first = result.problem, result.summary.by_posterior.settings[0]
    space = problem.space if result.search == "exhaustive" else problem.small_space
    if space is None:
        yield "The candidates were too many to list those that behave exactly as the first model does."
        return
    rows = []
    for factor in (factor for factor in space.factors if factor.unknowns):
        own, unknowns = first[list(factor.unknowns)], [problem.unknowns[index] for index in factor.unknowns]
        members = factor.members(factor.class_of[factor.grid[tuple(own)]])
        others = [
            " and ".join(
                f"{unknowns[i].name}: {value_text(unknowns[i].values[option[i]])}"
                for i in np.flatnonzero(option != own)
            )
            for option in factor.options[members[: TWINS + 1]]
            if (option != own).any()
        ]
        if others:
            rows.append([unknowns[0].target or "", "; ".join(others[:TWINS]), f"{len(members) - 1:,}"])
    if rows:
        yield "The first model would behave exactly the same, in any experiment, after one of these changes:"
        yield table(["rule of", "for example", "such changes"], rows, left=2)


def _policy(result: Posterior) -> Iterator[Block]:
    problem = result.problem
    if result.likelihood == "conventional" or problem.n_candidates > MOST_CANDIDATES:
        return
    if problem.space.size * problem.n_states <= POLICY_WORK:
        found = assess(problem, result.engine, result.threads).unknowns
        yield "Actions can reveal an unknown only where it changes what an expert would do:"
        rows = ([row.unknown, f"{row.changes_policy:,} of {row.settings:,}"] for row in found.itertuples())
        yield table(["unknown", "settings of the others in which it changes the expert's policy"], rows)


def provenance(result: Posterior) -> Iterator[Block]:
    evidence = "not known" if math.isnan(result.log_evidence) else f"{result.log_evidence:,.2f}"
    facts = {
        "problem": result.problem.name,
        "data": result.data.source,
        "likelihood": result.likelihood,
        "pinned account": result.job.method.account,
        "search": result.search,
        "seed": result.seed,
        "log evidence": evidence,
        **{name.replace("_", " "): value for name, value in result.diagnostics.items() if name not in PROSE},
        "fasteeinfer": __version__,
    }
    rows = (
        [key, f"{v:.4g}" if isinstance(v, float) else str(v)] for key, v in facts.items() if v is not None
    )
    yield table(["setting", "value"], rows, left=2)
    yield from inputs.problem_blocks(result.problem)
    yield inputs.size(result.data.as_recorded())
    yield inputs.trajectories(result.data.as_recorded())
