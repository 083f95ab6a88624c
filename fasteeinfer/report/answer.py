"""The parts of a report that say what was inferred. They only read the result, so they are instant."""

import math
from collections.abc import Iterator
from typing import Any

from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain import tables
from fasteeinfer.explain.claims import SURE, Claim, claims, statement, unconverged
from fasteeinfer.report import experimenters
from fasteeinfer.utils.blocks import Bar, Block, Bullets, bar, table
from fasteeinfer.utils.formatting import chance, counted, listed, value_text

STATED, FEW, UNKNOWNS, MODELS, COLUMNS = 10, 3, 30, 5, 6
WORTH_LISTING = 0.01  # the best model's posterior, where models have no likelihood to compare
SPLIT = "The last two columns split its log-odds; the first includes the prior. +3 is 20 to 1."


def _sentence(claim: Claim) -> str:
    basis = "; this rests on the actions alone" if claim.actions_alone else ""
    return f"{claim.statement} (probability {chance(claim.probability)}{basis})."


def _some(lead: str, sentences: list[str]) -> Iterator[Block]:
    if sentences:
        yield lead
        more = [f"And {len(sentences) - STATED:,} more."] if len(sentences) > STATED else []
        yield Bullets(sentences[:STATED] + more)


def answer(result: Posterior) -> Iterator[Block]:
    if unconverged(result):
        yield "There is no answer yet. What follows shows where the search had got to: do not quote it."
    elif found := claims(result):
        yield from _settled(found)
        yield from _unsettled([claim for claim in found if not claim.established])
        yield _first_place(result)
        yield from experimenters.prevailing(result)
    elif rows := result.summary.tables.get("parameters"):
        yield f"The table below gives {counted(len(rows), 'continuous unknown')}."
        yield from experimenters.prevailing(result)
    else:
        known = math.isfinite(result.log_evidence)
        yield "Nothing was unknown." + (
            f" The model's log-likelihood is {result.log_evidence:,.2f}." if known else ""
        )
        yield from experimenters.prevailing(result)


def _settled(found: list[Claim]) -> Iterator[Block]:
    sure, edges = [c for c in found if c.established], [c for c in found if c.unknown.kind == "edge"]
    if not sure:
        yield "These data do not settle any of the unknowns."
    elif edges and not any(claim.established for claim in edges):
        yield "These data do not settle any of the unknown edges."
    absent = sum(claim.absent for claim in sure)
    stated = [claim for claim in sure if not claim.absent or absent <= FEW]
    yield from _some("The data support these conclusions:", list(map(_sentence, stated)))
    if absent > FEW:
        yield f"The data argue against {absent:,} edges: each is absent with probability {SURE} or more."


def _unsettled(found: list[Claim]) -> Iterator[Block]:
    leaning, refuted, undecided, untouched = [], [], [], []
    for claim in found:
        if not claim.informed:
            untouched.append(claim.unknown.name)
        elif claim.probability > 0.5 and not claim.absent:
            leaning.append(_sentence(claim))
        elif len(claim.refuted) == 1 and len(found) <= STATED:
            (setting,) = claim.refuted
            refuted.append(
                f"{statement(claim.unknown, setting)} (probability {chance(claim.chances[setting])})."
            )
        else:
            undecided.append(claim.unknown.name)
    yield from _some("These are more likely than not, but are not settled:", leaning)
    yield from _some("The data argue against these, and leave the alternatives open:", refuted)
    if undecided:
        yield f"Narrowed down, but still open: {listed(undecided, 8)}."
    if untouched:
        yield f"The data say little about {listed(untouched, 8)}: the probabilities stay near the prior's."


def _first_place(result: Posterior) -> str:
    ranked, size = result.summary.by_posterior, counted(result.problem.n_candidates, "candidate model")
    best = chance(math.exp(ranked.log_posterior[0]))
    if math.isnan(result.log_evidence) and ranked.log_posterior[0] < math.log(0.5):
        return f"No single one of {size} stands out: rely on the separate unknowns' probabilities."
    if ranked.tied > 1:
        return f"Of {size}, {ranked.tied:,} are tied for first place, each with probability {best}."
    return f"The best of {size} has probability {best}."


def splits_evidence(result: Posterior) -> bool:
    return result.likelihood != "conventional"


def unknowns(result: Posterior) -> Iterator[Block]:
    """All but the edges."""
    if not (found := [claim for claim in claims(result) if claim.unknown.kind != "edge"]):
        return
    split = splits_evidence(result)
    header = ["likeliest value", "verdict", "prior", "probability"]
    header += ["from measurements", "from actions"] if split else []
    rows = (
        [
            *(claim.statement, verdict_on(claim, result), chance(claim.unknown.prior[claim.setting])),
            *(bar(claim.probability), f"{claim.from_measurements:+.1f}", f"{claim.from_actions:+.1f}"),
        ][: len(header)]
        for claim in found
    )
    yield table(header, rows, left=2, most=UNKNOWNS)
    if split:
        yield SPLIT


def verdict_on(claim: Claim, result: Posterior) -> str:
    if unconverged(result):
        return "not converged"
    verdict = "supported" if claim.established else "open" if claim.informed else "near its prior"
    if claim.established and claim.absent:
        verdict = "ruled out"
    if claim.tied:
        verdict += ", tied"
    return f"{verdict}; rests on the actions alone" if claim.actions_alone else verdict


def models(result: Posterior) -> Iterator[Block]:
    ranked, every = result.summary.by_posterior, result.problem.unknowns
    scored = not math.isnan(ranked.log_likelihood[0])
    if not every or not (scored or ranked.log_posterior[0] > math.log(WORTH_LISTING)):
        return
    rows = tables.models(result, ranked, True, max(MODELS, min(ranked.tied, 4 * MODELS)))
    if ranked.tied > 1:
        yield f"{ranked.tied:,} models are tied for first place. Their order here means nothing."
    if scored and math.isnan(result.log_evidence):
        yield "These are the best models that the sampler met. Their true posteriors are lower than shown."

    def cells(row: dict[str, Any]) -> list[Any]:
        share = row["posterior"]
        scores = [row["rank"], bar(share) if share > 0.99 else Bar(f"{share:.3g}", share)]
        scores += [f"{row['log_likelihood']:,.2f}"] if scored else []
        if len(every) <= COLUMNS:
            return scores + [value_text(row[u.name]) for u in every]
        changes = [f"{u.name}: {value_text(row[u.name])}" for u in every if row[u.name] != rows[0][u.name]]
        return [*scores, listed(changes, 4, "; ")]

    header = [u.name for u in every] if len(every) <= COLUMNS else ["how it differs from the first"]
    yield table(
        ["rank", "posterior", *(["log-likelihood"] if scored else []), *header], map(cells, rows), left=0
    )
    if len(every) > COLUMNS:
        values = [
            f"{u.name}: {value_text(row)}" for u in every if (row := rows[0][u.name]) or u.kind != "edge"
        ]
        yield f"The first has {listed(values, UNKNOWNS, '; ') or 'none of the unknown edges'}."
    if any(unknown.kind == "edge" for unknown in every):
        yield "An edge's value is positive if it activates, negative if it represses, and 0 if it is absent."


def notes(result: Posterior) -> Iterator[Block]:
    if every := (*result.notes, *result.diagnostics.get("notes", ())):
        yield Bullets(every)
