"""What a search found, in a form that does not depend on how it searched."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fasteeinfer.utils import AnyDict, Array, Floats, Int32s, Strings, log, shares

from .data import Data, Suspects
from .immutable import immutable
from .job import Job, Method
from .model import Model
from .space import Settings, Unknown

if TYPE_CHECKING:
    from .protocols import Engine

# What scoring some candidates gives.


@immutable
class Attribution:
    """The weight of each explanation of the actions, summed over some candidates; empty if there is only one.

    An explanation is an account of the experimenter, with a goal and a confidence.
    """

    log_weights: list[Floats]  # [group of experimenters][explanation, experimenter]
    peak: float = -np.inf  # the largest log-likelihood over candidates and confidences, equation (24)
    peak_settings: Int32s | None = None
    peak_confidence: Floats | None = None  # [experimenter]
    by_timing: Floats | None = None  # the log weight of each of `Job.timings`

    def merge(self, other: "Attribution") -> "Attribution":
        known = [each.by_timing for each in (self, other) if each.by_timing is not None]
        by_timing = np.logaddexp.reduce(known) if known else None
        higher = other if other.peak > self.peak else self
        return replace(higher, log_weights=added(self.log_weights, other.log_weights), by_timing=by_timing)


def added(first: list[Floats], second: list[Floats]) -> list[Floats]:
    """Of log weights, of which either may be empty."""
    return list(map(np.logaddexp, first, second)) if first and second else first or second


class Scores(NamedTuple):
    by_experimenter: Floats  # [experimenter, stage, candidate]: the log-likelihood through each stage
    transitions: Floats  # likewise; the expert term is the rest
    attribution: Attribution = Attribution([])

    @property
    def log_likelihood(self) -> Floats:
        return self.by_experimenter[:, -1].sum(0)

    @property
    def transition(self) -> Floats:
        return self.transitions[:, -1].sum(0)


def expert_term(log_likelihood: Floats, transition: Floats) -> Floats:
    """0 where the measurements are already impossible."""
    return np.subtract(log_likelihood, transition, out=np.zeros_like(transition), where=transition != -np.inf)


def normalised_posterior(log_likelihood: Floats, log_prior: Floats) -> Floats:
    return shares(np.where(log_prior > -np.inf, log_likelihood + log_prior, -np.inf), -1)[0]


def doubting_posterior(log_likelihood: Floats, transition: Floats, log_prior: Floats, doubt: float) -> Floats:
    """With the actions set aside with probability `doubt`. The transition term must be conventional."""
    full = normalised_posterior(log_likelihood, log_prior)
    return (1 - doubt) * full + doubt * normalised_posterior(transition, log_prior) if doubt else full


# What a search found, in a form that does not depend on how it searched.

Rows = list[AnyDict]
RANKED = 1000  # models listed, beyond those tied for first place
LISTED = 5000  # of a genome's edges
MOST_TIED = 100_000
WRONG_ODDS = 0.2  # of a wrong expert beforehand. At 0.5, a right one lost first place on p53 in 2% of runs.
RESOLUTION = 1e-3  # a sampler cannot tell smaller probabilities apart, and every engine must doubt alike


@immutable
class Ranked:
    """Some candidates, the best first."""

    settings: Settings
    log_likelihood: Floats
    transition: Floats
    log_posterior: Floats  # normalised
    tied: int  # how many candidates share first place; at most MOST_TIED of them are listed

    @classmethod
    def of(cls, settings: Settings, scores: Floats, log_posterior: Floats, key: Floats) -> "Ranked":
        """The best by `key`, from scores [log-likelihood or transition term, candidate]."""
        tied = int((key >= ties_with(key.max())).sum())
        order = np.argsort(-key, kind="stable")[: max(RANKED, tied)]
        return cls(settings, scores[0], scores[1], log_posterior, tied).only(order)

    def only(self, rows: Array) -> "Ranked":
        scores = self.log_likelihood[rows], self.transition[rows], self.log_posterior[rows]
        return Ranked(self.settings[rows], *scores, self.tied)


@immutable
class Summary:
    """The arrays behind a result's tables."""

    log_marginals: list[Floats]  # [unknown][value]
    measured_log_marginals: list[Floats] | None  # under the conventional likelihood, if that came for free
    by_posterior: Ranked
    by_likelihood: Ranked
    log_evidence: float  # NaN if the search cannot tell
    tables: dict[str, Rows]  # by name: the experimenters' accounts, and whatever else an engine reports
    joint_settings: Settings | None = None  # `Attribution.peak_settings`
    diagnostics: AnyDict = field(default_factory=dict)  # of the search; plain values
    draws: dict[str, Array] = field(default_factory=dict)  # of a sampled posterior, each [draw, ...]
    abridged: Strings = ()  # tables from which screening left out rows
    measured_log_evidence: float = math.nan  # under the conventional likelihood
    doubt: float | None = None  # the chance with which the actions are set aside; None until `guarded`


def _doubt(problem: Model, method: Method, full: Floats, measured: Floats) -> Any:
    """The chance that the expert is wrong about one unknown, from [..., value] with and without the actions.

    Such an expert believes in a value drawn from the prior. The readings can expose that, where the actions
    point to a value that they rule out. They cannot vouch for the expert, so it stays above the method's.
    """
    if "biased" in method.open:  # that account has exposed what the readings can
        return np.full(full.shape[:-1], method.doubt)
    prior = np.concatenate([unknown.prior for unknown in problem.unknowns])
    odds = WRONG_ODDS * (full / (measured + RESOLUTION)) @ prior / len(problem.unknowns)
    return np.maximum(method.doubt, odds / (1 + odds))


def doubt_of(job: Job, full: list[Floats], measured: list[Floats]) -> float:
    """From the log marginals."""
    if not (job.method.doubt and full):
        return 0.0
    return float(
        _doubt(job.problem, job.method, *(np.exp(np.concatenate(each)) for each in (full, measured)))
    )


def guarded_posterior(problem: Model, method: Method, scores: Floats) -> Floats:
    """[..., candidate], from every candidate's scores [log-likelihood or transition term, ..., candidate]."""
    log_prior = problem.space.log_prior()
    if not (method.doubt and problem.unknowns):
        return normalised_posterior(scores[0], log_prior)
    both = normalised_posterior(scores, log_prior)
    grid = both.reshape(*both.shape[:-1], *problem.shape)
    axes = range(both.ndim - 1, grid.ndim)
    full, measured = np.concatenate([grid.sum(tuple({*axes} - {axis})) for axis in axes], -1)
    doubt = _doubt(problem, method, full, measured)[..., None] * both[0].any(-1, keepdims=True)
    return (1 - doubt) * both[0] + doubt * both[1]


def mixed(full: Floats, measured: Floats, doubt: float) -> Floats:
    """Of log probabilities."""
    return np.logaddexp(full + log(1 - doubt), measured + log(doubt)) if doubt else full


def guarded(found: Summary, job: Job) -> Summary:
    """Mixed with the posterior from the readings alone, which holds if the expert is wrong."""
    measured = found.measured_log_marginals
    if found.doubt is not None:
        return found
    if measured is None or not (doubt := doubt_of(job, found.log_marginals, measured)):
        return replace(found, doubt=0.0)

    def reweighed(ranked: Ranked) -> Ranked:
        if math.isnan(found.measured_log_evidence):  # a sampler knows only each unknown's own chances
            alone = np.sum([each[own] for each, own in zip(measured, ranked.settings.T, strict=True)], 0)
        else:
            alone = ranked.transition + job.problem.log_prior(ranked.settings) - found.measured_log_evidence
        return replace(ranked, log_posterior=mixed(ranked.log_posterior, alone, doubt))

    ranked = reweighed(found.by_posterior)
    ranked = ranked.only(np.argsort(-ranked.log_posterior.round(9), kind="stable"))
    tied = int((ranked.log_posterior >= ties_with(ranked.log_posterior[0])).sum())
    return replace(
        found,
        log_marginals=[mixed(*pair, doubt) for pair in zip(found.log_marginals, measured, strict=True)],
        by_posterior=ranked if tied == min(ranked.tied, MOST_TIED) else replace(ranked, tied=tied),
        by_likelihood=reweighed(found.by_likelihood),
        doubt=doubt,
    )


@dataclass(eq=False, repr=False)
class Posterior:
    """The record that a search produces, and that explanations, files and the report consume."""

    job: Job
    engine: "Engine"
    search: str  # "exhaustive" or "sample"
    summarise: Callable[[], Summary]  # called on first use
    scores: Floats | None = None  # [log-likelihood or transition term, candidate], if they were kept
    threads: int | None = None  # for whatever is computed from it
    whole: Data | None = None  # the data that it came from, if the job's are only a part of them

    @property
    def problem(self) -> Model:
        """With any parameters that were left out filled in."""
        return self.job.problem

    @property
    def data(self) -> Data:
        return self.job.data

    @property
    def likelihood(self) -> str:
        return self.job.method.likelihood

    @property
    def seed(self) -> int:
        return self.job.seed

    @cached_property
    def summary(self) -> Summary:
        return guarded(self.summarise(), self.job)

    def rows(self, table: str) -> Rows:
        """Of one of the summary's tables, if the engine made it."""
        return self.summary.tables.get(table, [])

    @cached_property
    def listed(self) -> list[tuple[int, Unknown, Floats, Floats]]:
        """Each unknown with its position, and its log marginals with and without the actions.

        Where the marginals are one array there are too many, so these are only the likeliest edges.
        """
        full, measured = self.summary.log_marginals, self.measured_log_marginals
        if not isinstance(full, np.ndarray):
            return list(zip(range(len(full)), self.problem.unknowns, full, measured, strict=True))
        absent = self.problem.unknown_edges(full).chances[:, 1]
        listed = []
        for position in np.sort(np.argpartition(absent, LISTED)[:LISTED]).tolist():
            unknown = self.problem.unknowns[position]
            marginal = full[position, : len(unknown.values)].astype(float)
            listed.append((position, unknown, marginal, marginal))
        return listed

    @cached_property
    def suspects(self) -> Suspects:
        return self.engine.suspects(self)

    @cached_property
    def notes(self) -> Strings:
        """What was assumed or estimated on the way."""
        notes = [*self.data.notes, *self.suspects.notes(), *self.job.notes]
        if (doubt := self.summary.doubt) and self._actions_matter():
            notes.append(
                "An expert who is wrong about an edge acts just like a right one, so the actions were "
                f'set aside with probability {doubt:.2f}. The account "expert" trusts them in full.'
            )
        return *notes, *self.job.method.unused(self.problem, self.data)

    def _actions_matter(self) -> bool:
        full, measured = map(np.concatenate, (self.summary.log_marginals, self.measured_log_marginals))
        return abs(np.exp(full) - np.exp(measured)).max() > 0.01

    @property
    def log_evidence(self) -> float:
        """log p(data), averaged over the prior."""
        return self.summary.log_evidence

    @property
    def diagnostics(self) -> AnyDict:
        """Facts about the search, such as the number of classes or a sampler's convergence."""
        return self.summary.diagnostics

    @cached_property
    def measured_log_marginals(self) -> list[Floats]:
        """Each unknown's log posterior from the measurements alone. Only a small exhaustive search under a
        literal likelihood leaves them out, for one more pass of its filter."""
        if self.likelihood == "conventional":
            return self.summary.log_marginals
        if (marginals := self.summary.measured_log_marginals) is not None:
            return marginals
        space = self.problem.space
        scores = self.engine.likelihood(self.job.conventional(), self.threads).score(space.classes)
        return space.log_marginals(space.weigh(space.choices(space.classes), scores.transition))


def ties_with(best: Any) -> Any:
    """Scores from this up are level with the best: closer than rounding could separate them."""
    return best - 1e-9 - 1e-13 * abs(best)
