"""The search over a genome: independent chains for each block of targets, given its `Regulons`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from fasteeinfer.core import Engine, Job, Posterior, Request, Search, Summary
from fasteeinfer.core.immutable import immutable
from fasteeinfer.models.graded.dynamics import KEPT, PROCESS_NOISE, READING_NOISE, SETTLED_NOISE, TIE
from fasteeinfer.utils import AnyDict, Floats, Indices, Mask, Tick, as_tables, descending, silent

from .design import GradedDesign
from .regulons import Regulons, lagged_streams, regulators_off, responses
from .summary import MEAN, PRESENT, MomentTrace, summarise

CHAINS, ITERATIONS = 4, 100
EDGES_A_PART = 250_000
SECONDS_AN_EDGE = 4e-8  # in one iteration, on one core
DRAWS, KEPT_WEIGHTS = 4, 12  # of a chain; and the largest of a target's in each
SHOWN = 0.5  # the share of an activity's variance that its transcript explains, if it shows it


def schedule(request: Request, edges: int) -> tuple[int, int, float]:
    """The chains, the iterations of each, and their seconds."""
    asked = request.sampling
    chains = asked.chains or CHAINS
    each = chains * edges * SECONDS_AN_EDGE / request.threads + 1e-3
    iterations = asked.iterations or ITERATIONS
    if asked.seconds:
        iterations = int(np.clip(asked.seconds / 2 / each, 1, iterations))
    return chains, iterations, iterations * each


@immutable
class Block:
    """One chain's results for some targets. It is made in one call, so no state goes to a worker."""

    moments: NDArray[np.float16]  # [target, column, moment]; all but the first as if the weight is present
    columns: NDArray[np.int16]  # [draw, target, any]
    weights: NDArray[np.float32]
    progress: float = 1.0


class GenomeSearch(Search[Block]):
    name = "sample"
    label = "Sampling"
    state_type = Block

    def __init__(
        self, engine: Engine, job: Job, design: GradedDesign, regulons: Regulons, chains: int, iterations: int
    ) -> None:
        self.engine = engine
        self.job = job
        self.design = design
        self.regulons = regulons
        self.chains = chains
        self.iterations = iterations
        targets, columns = design.weight_priors.chance.shape
        self.blocks = np.array_split(np.arange(targets), 1 + targets * columns // EDGES_A_PART)
        self.parts = chains * len(self.blocks)

    @cached_property
    def _levels(self) -> Floats:
        return responses(self.design)

    def options(self) -> AnyDict:
        return {"regulons": as_tables(self.regulons), "chains": self.chains, "iterations": self.iterations}

    def is_outdated(self, state: Any) -> bool:
        return "moments" not in state

    def advance(self, part: int, state: Block | None, threads: int, tick: Tick = silent) -> Block:
        tick(0)
        rng = np.random.default_rng([self.job.seed, part])
        targets = self.blocks[part % len(self.blocks)]
        draws = min(DRAWS, self.iterations)
        moments, drawn, *_ = self.regulons.sample(
            self.design, self._levels, targets, self.iterations, draws, rng
        )
        moments[..., 1:] /= moments[..., :1] + 1e-30
        columns = descending(np.abs(drawn))[..., :KEPT_WEIGHTS]
        weights = np.take_along_axis(drawn, columns, -1)
        return Block(
            moments.clip(-6e4, 6e4).astype(np.float16), columns.astype(np.int16), weights.astype(np.float32)
        )

    def conclude(self, states: Sequence[Block], threads: int) -> Posterior:
        return Posterior(self.job, self.engine, self.name, partial(self._summarise, states), None, threads)

    def _summarise(self, states: Sequence[Block]) -> Summary:
        design, regulons = self.design, self.regulons
        ties, unexplained = self._ties()
        is_shown = unexplained < 1 - SHOWN
        traces = [
            self._trace(states[first : first + len(self.blocks)], ties, unexplained)
            for first in range(0, self.parts, len(self.blocks))
        ]
        summary = summarise(design, traces, self.iterations, None)
        notes = [
            "This is a genome, so effects are straight lines, and all levels share one half-life. "
            f"{len(regulons.causes.shrink)} hidden causes were allowed for. Of the {len(is_shown):,} "
            f"regulators, {np.sum(~is_shown):,} act through an activity that their transcript does not show."
        ]
        if not is_shown.all():
            notes.append(
                "Unless its priors have signs or it was knocked out, such an activity is taken to rise with "
                "most of its targets. If it mostly represses, all of its signs are reversed."
            )
        if regulons.trust < SHOWN:
            notes.insert(
                0, f"The priors do not fit these data: they were given {regulons.trust:.0%} of their weight."
            )
        return replace(
            summary, diagnostics=summary.diagnostics | {"notes": notes + summary.diagnostics["notes"]}
        )

    def _ties(self) -> tuple[Floats, Floats]:
        """[regulator]: the slope of its activity on its transcript, and the variance that this leaves."""
        count = len(self.design.streams.regulators)
        activities = self.regulons.columns[:count]
        transcripts = lagged_streams(self.design, self.regulons.lag)[:count]
        covariances = (activities * transcripts).mean(1)
        ties = covariances / (transcripts.var(1) + 1e-9)
        return ties, np.maximum(1 - ties * covariances, 1e-4)

    def _trace(self, blocks: Sequence[Block], ties: Floats, unexplained: Floats) -> MomentTrace:
        """One chain's blocks, as a chain over the whole network would have kept them."""
        design = self.design
        regulons = self.regulons
        streams = design.streams
        timeline = design.timeline
        moments: Any = np.concatenate([block.moments for block in blocks], dtype=np.float32)
        moments[..., 1:] *= moments[..., :1]
        _share_mutual_edges(moments, streams.regulators, unexplained < 1 - SHOWN)
        columns = np.zeros((len(streams), len(timeline)))
        columns[:, timeline.is_read] = regulons.columns
        means = regulons.columns.mean(1)
        usual = np.nan_to_num(design.rough_levels)[:, timeline.is_read].mean(1)
        fitted = usual[:, None] + moments[..., MEAN] @ (columns - means[:, None]).astype(np.float32)
        errors = np.nan_to_num(design.rough_levels - fitted)
        levels = np.where(design.held, design.shift, fitted + errors / 2)
        levels[streams.inputs] = design.inputs[1]

        # The readings cannot tell a level's noise from their own, so each has half.
        kinetics = np.tile(regulons.lag, (streams.components + streams.hidden, 1))
        noise = np.r_[(errors**2).sum(1) / (2 * len(regulons.columns.T)) + 1e-4, unexplained]
        follows = timeline.continues[timeline.is_read]
        activities = regulons.columns[: streams.hidden]
        persistence = (activities * np.roll(activities, 1, 1))[:, follows].sum(1) / max(follows.sum(), 1)
        kinetics[streams.components :, KEPT] = logit((unexplained * persistence).clip(1e-5, 0.95))
        kinetics[streams.components :, TIE] = ties
        kinetics[:, [READING_NOISE, SETTLED_NOISE]] = np.log(noise)[:, None]
        kinetics[:, PROCESS_NOISE] = np.log(noise * (1 - (1 + np.exp(-kinetics[:, KEPT])) ** -2))

        is_off = regulators_off(design)
        none = design.landmarks.none.copy()
        none[streams.regulators] = np.where(
            is_off.any(1), (activities * is_off).sum(1) / np.maximum(is_off.sum(1), 1), activities.min(1)
        )
        nodes: Any = np.vstack([levels, columns[: streams.hidden]], dtype=np.float32)
        places = np.concatenate([block.columns for block in blocks], 1)
        weights = np.concatenate([block.weights for block in blocks], 1)
        biases = usual - (weights * means[places]).sum(-1)
        draws = {
            "columns": np.dstack([places, np.full(biases.shape, streams.first_push, np.int16)]),
            "sizes": np.dstack([weights, biases.astype(np.float32)]),
        }
        alike: Any = {
            "kinetics": kinetics,
            "none": none,
            "first": nodes[:, timeline.firsts],
            "last": nodes[:, timeline.lasts],
        }
        moments *= self.iterations
        bad: Any = np.zeros(design.readings.shape, np.float32)
        return MomentTrace(moments, nodes * self.iterations, bad, None, self.iterations, 1, draws, alike)


def _share_mutual_edges(moments: Floats, regulators: Indices, is_shown: Mask) -> None:
    """Two transcripts that each predict the other show a link, and not which way it runs."""
    among = moments[regulators, : len(regulators)]
    among *= (1 - np.outer(is_shown, is_shown) * among[..., PRESENT].T / 2)[..., None]
    moments[regulators, : len(regulators)] = among
