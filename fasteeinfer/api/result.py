"""What an inference returns."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from fasteeinfer.core import (
    SUSPECT_COLUMNS,
    Chosen,
    Doses,
    Names,
    Posterior,
    expert_term,
    guarded_posterior,
    holds_of,
)
from fasteeinfer.explain import fit, forecasts, tables
from fasteeinfer.inference import course
from fasteeinfer.inference.exhaustive import Exhaustive, streams
from fasteeinfer.io import store
from fasteeinfer.utils import (
    ConvergenceWarning,
    Filename,
    Floats,
    InputError,
    UnavailableError,
    as_text,
    thread_count,
)

from .data import Data
from .network import Network
from .registry import pack_posterior, unpack_posterior

if TYPE_CHECKING:
    import pandas as pd

    from fasteeinfer.explain.advice import Advice
    from fasteeinfer.explain.states import States
    from fasteeinfer.explain.treatment import Treatment


Plan = Iterable[str | int | None]
INTERNAL = {  # the record that the engines and the explanations share
    "engine",
    "job",
    "listed",
    "measured_log_marginals",
    "of",
    "rows",
    "scores",
    "summarise",
    "summary",
    "suspects",
    "threads",
    "whole",
}


class _Facade(type):
    def __dir__(cls) -> set[str]:
        return {*super().__dir__()} - INTERNAL


class Result(Posterior, metaclass=_Facade):
    """The posterior over a problem's candidates. Printing it gives a summary; each table is a DataFrame.

    Attributes:
        problem: the problem, with any parameters that were left out filled in.
        data: what it was inferred from.
        likelihood: the name of the one that was used.
        search: how the answer was found, such as "exhaustive" or "sample".
        seed: of any random draws.
    """

    data: Data  # `of` gives the job's data their methods for tables

    @classmethod
    def of(cls, found: Posterior) -> Self:
        job = replace(found.job, data=Data.of(found.data))
        return cls(job, found.engine, found.search, found.summarise, found.scores, found.threads)

    def __dir__(self) -> set[str]:
        return {*super().__dir__()} - INTERNAL

    # Scores and tables

    @cached_property
    def _unscreened(self) -> Posterior:
        """With every candidate and account scored in full, where the search screened them."""
        if not self.job.screened or streams(self.problem):
            return self
        job = replace(self.job, screened=False)
        return Exhaustive(self.engine, job, measure=False).run(thread_count(self.threads))

    @property
    def _all_scores(self) -> Floats:
        if (scores := self._unscreened.scores) is None:
            raise UnavailableError(
                "this search did not keep a score for every candidate, as an exhaustive one of up to "
                "10 million does: see `models`, `edges` and `unknowns`"
            )
        return scores

    @property
    def log_likelihood(self) -> Floats:
        """One for each candidate, in their order, averaged over what is unknown of the experimenter."""
        return self._all_scores[0]

    @property
    def transition_term(self) -> Floats:
        """The measurements' part of `log_likelihood`, equation (17)."""
        return self._all_scores[1]

    @property
    def expert_term(self) -> Floats:
        """The actions' part of `log_likelihood`, equation (18)."""
        return expert_term(*self._all_scores)

    @cached_property
    def posterior(self) -> Floats:
        """One for each candidate, in candidate order."""
        return guarded_posterior(self.problem, self.job.method, self._all_scores)

    @property
    def assumptions(self) -> dict[str, Any]:
        """The model that was fitted: its dynamics, timing, noise, measurement, expert and accounts.

        Each has a `value`, and a `status` of "given", "inferred" or "set aside". It holds no engine, seed,
        budget or estimate: results of one problem and its data agree if their assumptions are equal.
        """
        if not self.job.assumptions:
            raise UnavailableError("release 0.2.0 and earlier did not record their assumptions: infer again")
        return deepcopy(self.job.assumptions)

    @property
    def edges(self) -> "pd.DataFrame":
        """source, target, value, probability: a row for each unknown edge and value."""
        return self._frame(tables.every_edge(self), "source", "target", "value", "probability")

    @property
    def ranking(self) -> "pd.DataFrame":
        """source, target, probability, sign, actions_alone: a row for each unknown edge, the likeliest first.

        `actions_alone` marks an edge that the actions support, and the readings do not.
        A graded edge also has its `strength` if it is present, between `low` and `high` with probability 0.9.
        """
        return self._frame(tables.ranked_edges(self))

    def save_ranking(self, path: Filename) -> None:
        """Write `ranking` as an edge table that Cytoscape imports: `.csv`, `.tsv` or `.txt`."""
        from fasteeinfer.io.networks.network_file import save_ranking

        save_ranking(self.ranking, path)

    @property
    def effects(self) -> "pd.DataFrame":
        """action, trajectory, target, probability, mean: what the actions with unknown effects did.

        `trajectory` is empty for a shared effect. An unrecorded push has a `begin` and an `end`.
        """
        return self._table("effects", "action", "trajectory", "target", "probability", "mean", "begin", "end")

    @property
    def unknowns(self) -> "pd.DataFrame":
        """unknown, kind, value, probability: as `edges`, for unknowns of every kind."""
        return self._frame(tables.unknowns(self), "unknown", "kind", "value", "probability")

    @property
    def timing(self) -> "pd.DataFrame":
        """inertia, substeps, probability: the timings that the data leave open, the likeliest first."""
        return self._frame(tables.timing_rows(self), "inertia", "substeps", "probability")

    @property
    def parameters(self) -> "pd.DataFrame":
        """The continuous unknowns, with 90% intervals. A posterior gives its mean and standard deviation."""
        return self._table("parameters", "parameter", "estimate", "standard_error", "low", "high")

    @property
    def parameter_draws(self) -> dict[str, Any]:
        """Each continuous or listed unknown's draws as [chain, draw], for `arviz.convert_to_dataset`."""
        self._warn_if_unconverged()
        return tables.parameter_draws(self)

    @property
    def models(self) -> "pd.DataFrame":
        """The leading models by posterior: each unknown's value, the scores, and a rank that ties share."""
        return self._frame(tables.models(self._unscreened))

    @property
    def map_models(self) -> "pd.DataFrame":
        """Every model tied for the highest posterior, equation (8)."""
        return self._frame(tables.models(self, self.summary.by_posterior.tied))

    @property
    def ml_models(self) -> "pd.DataFrame":
        """Every model tied for the highest likelihood, equation (8)."""
        return self._frame(tables.models(self, self.summary.by_likelihood.tied, by_likelihood=True))

    @property
    def evidence(self) -> "pd.DataFrame":
        """Each unknown's likeliest value, with its log-odds split between measurements and actions."""
        return self._frame(tables.evidence(self))

    @property
    def accounts(self) -> "pd.DataFrame":
        """For each experimenter, the posterior of each account of how they chose the actions."""
        return self._table("accounts", "experimenter", "account", "probability", "meaning")

    @property
    def goals(self) -> "pd.DataFrame":
        """The posterior of each goal, if the experimenter is an expert of any kind."""
        return self._table("goals", "experimenter", "goal", "discount", "probability")

    @property
    def confidence(self) -> "pd.DataFrame":
        """Where it was left out: its joint estimate (24), posterior mean and 90% credible interval."""
        return self._table("confidence", "experimenter", "estimate", "mean", "low", "high")

    @property
    def confidence_posterior(self) -> "pd.DataFrame":
        """Where it was left out: its probability at each point of a grid."""
        return self._table("confidence_posterior", "experimenter", "confidence", "probability")

    @property
    def joint_model(self) -> dict[str, Any] | None:
        """The model of the joint estimate (24) of model and confidence, or one with its dynamics."""
        settings = self._in_full("confidence").summary.joint_settings
        return None if settings is None else self.problem.values_of(settings)

    @property
    def believed(self) -> "pd.DataFrame":
        """What each experimenter appears to believe of each unknown, if they are a biased expert."""
        return self._table("believed", "experimenter", "unknown", "source", "target", "value", "probability")

    def _frame(self, rows: Any, *columns: str) -> "pd.DataFrame":
        frame = tables.frame(rows, columns or None)
        if warning := self._warn_if_unconverged():
            frame.attrs["warning"] = warning
        return frame

    def _table(self, name: str, *columns: str) -> "pd.DataFrame":
        return self._frame(self._in_full(name).rows(name), *columns)

    def _in_full(self, table: str) -> Posterior:
        return self._unscreened if table in self.summary.abridged else self

    # Explanations

    def course(self, candidates: Sequence[Any] | None = None) -> course.Course:
        """The log-likelihood, its terms and the posterior after each row: for these candidates, or all."""
        settings = None if candidates is None else self.problem.settings_of(candidates)
        return course.course(self, settings)

    def states(self, candidates: Sequence[Any] | None = None) -> "States":
        """The hidden states, `filtered`, `smoothed` and as a `path`: over the posterior, or under these."""
        from fasteeinfer.explain.states import States

        self._warn_if_unconverged()
        return States(self, candidates)

    def forecast(self, data: Data, given: int | None = 1, *, seed: int = 0) -> "pd.DataFrame":
        """trajectory, time, component, reading, mean, median, low, high: what these trajectories should do.

        They need not have been fitted. Their conditions, actions and inputs are taken as given. `mean` and
        `median` are those of the hidden level, in the table's units. `low` and `high` hold the reading with
        probability 0.9.

        Args:
            data: from `read_data`. Readings may be blank.
            given: how many of each trajectory's first times are shown. With None, all those before each.
        """
        self._warn_if_unconverged()
        return forecasts.forecast(self, data, given, seed)

    def forecast_draws(self, data: Data, given: int | None = 1, *, seed: int = 0) -> forecasts.ForecastDraws:
        """The `levels` and `readings` of a forecast. After the given times, a draw is one possible future."""
        self._warn_if_unconverged()
        return forecasts.forecast_draws(self, data, given, seed)

    def choices(self) -> "pd.DataFrame":
        """For a general HMM: how often each action was chosen in each run of states, and expected."""
        return self._frame(tables.choices(self), "states", "action", "choices", "observed", "expected")

    def surprises(self, count: int | None = 5) -> "pd.DataFrame":
        """The `count` most surprising measurements, then as many actions; None gives every step's."""
        from fasteeinfer.explain.states import surprises

        self._warn_if_unconverged()
        return surprises(self, count)

    @property
    def suspect_cells(self) -> "pd.DataFrame":
        """Readings that are far from every level, and whether they were `discounted` for it."""
        return tables.frame(self.suspects.rows(), SUSPECT_COLUMNS)

    @property
    def verdict(self) -> fit.Verdict:
        """How far to trust the result, as the terminal, the JSON summary and the page all say it."""
        return fit.verdict(self)

    def check(self, level: float = 0.01, seed: int = 0) -> fit.Check:
        """Whether the leading models could have produced the data. `level` is the rate of false alarms."""
        self._warn_if_unconverged()
        return fit.check(self, level, seed)

    def next_experiments(
        self,
        count: int = 5,
        among: Iterable[Mapping[str, Any] | str] | None = None,
        *,
        edges: Iterable[str | tuple[str, str]] | None = None,
        readout: str | None = None,
        steps: int | None = None,
        samples: int = 1000,
        seed: int = 0,
    ) -> "pd.DataFrame":
        """candidate, experiment, gain, standard_error, settles: the set that should teach most, best first.

        `gain` is the bits about the edges that an experiment adds to those before it, and `settles` names the
        edges that it says most about. Where a network is too large to filter exactly, or is graded, gains are
        approximate and have no `standard_error`. A graded network's also count a bit for each probable edge
        out of a component that is held for the first time. Of a genome's edges, the likeliest 5,000 count.

        Args:
            count: how many to pick, if there are so many. None is picked twice.
            among: conditions' tables, or names of conditions or actions; `candidate` is a place in this list.
                By default, each single knock-out, condition and action.
            edges: learn only about these, each as "A->B" or a pair.
            readout: learn only about the edges into this component, and into those that probably act on it.
            steps: in each experiment. By default one that settles is a snapshot, and any other is as long as
                the data's series, up to 20 steps. An action is applied for the first half of them.
            samples: the most futures to imagine.
        """
        from fasteeinfer.explain.advice import next_experiments

        self._warn_if_unconverged()
        return next_experiments(self, count, among, edges, readout, steps, samples, seed)

    def next_action(
        self, trajectory: int | str = -1, *, horizon: int = 2, samples: int = 500, seed: int = 0
    ) -> "Advice":
        """The best action for the goal at the end of a trajectory, and the one expected to teach most.

        What an action teaches is averaged over `samples` imagined futures of `horizon` steps.
        """
        from fasteeinfer.explain.advice import next_action

        self._warn_if_unconverged()
        return next_action(self, trajectory, horizon, samples, seed)

    # Acting on it

    def _warn_if_unconverged(self) -> str | None:
        if warning := self.diagnostics.get("warning"):
            warnings.warn(warning, ConvergenceWarning, stacklevel=3)
        return warning

    def predict(
        self,
        actions: Plan = (),
        *,
        steps: int | None = None,
        off: Names = (),
        on: Names = (),
        scale: Mapping[str, float] = {},
        inhibit: Names = (),
        inputs: Mapping[str, Doses] = {},
        condition: str | None = None,
        trajectory: int | str | None = None,
        draws: int = 2000,
        seed: int = 0,
    ) -> "pd.DataFrame":
        """step, component, mean, low, high, median: what happens under these actions. Step 0 is the start.

        For a Boolean component, or a general model's state, `mean` is a probability. The true model's lies
        between `low` and `high` with probability 0.9. For a graded component they describe its level.

        Args:
            actions: one for each step. Nothing is done at a None, or after the list has ended.
            steps: by default as many as the actions, or 20 if there are none.
            off: components to hold off throughout, as in a knock-out.
            on: components to hold on throughout.
            scale: factors on the production of graded components: 0.5 for a knock-down.
            inhibit: components that their targets see as off, and that go on responding.
            inputs: the level of each input, or a list of them by step, whose last goes on.
            condition: a name from `[conditions]`.
            trajectory: go on from the last row of this one, under its condition, in place of starting anew.
            draws: the most models to simulate.
        """
        from fasteeinfer.explain.prediction import Experiment, predict

        self._warn_if_unconverged()
        experiment = Experiment.of(self, actions, steps, condition, trajectory, scale, inhibit, inputs)
        return predict(self, experiment, off, on, draws, seed)

    def screen(
        self,
        readout: str | Mapping[str, float],
        aim: str = "raise",
        *,
        pairs: bool = True,
        among: Names | None = None,
        actions: Plan = (),
        steps: int | None = None,
        condition: str | None = None,
        trajectory: int | str | None = None,
        seed: int = 0,
    ) -> "pd.DataFrame":
        """intervention, effect, low, high, probability, gain, off, on: each way to hold one or two.

        `effect` is the change in the readout's mean over the second half of the steps, and `probability` the
        chance that it goes the way of the `aim`. A pair's `gain` is how much better it does than the better
        of its parts. The best come first. See `predict` for the other arguments.

        Args:
            readout: a component, or a weight for each of several.
            aim: "raise" or "lower".
            pairs: if False, only single components are held.
            among: the components that can be held. By default, all but those of the readout.
        """
        from fasteeinfer.explain.prediction import Experiment, screen

        self._warn_if_unconverged()
        self.problem.description.require_network()
        experiment = Experiment.of(self, actions, steps, condition, trajectory)
        return screen(self, readout, aim, experiment, among, pairs, seed)

    def policy(
        self,
        reward: Any = None,
        *,
        actions: Names | None = None,
        discount: float | None = None,
        goal: int | None = None,
        condition: str | None = None,
        steps: int | None = None,
        trajectories: int = 400,
        seed: int = 0,
    ) -> "Treatment":
        """A good way to choose actions from the readings alone, with its value and a short rule.

        Args:
            reward: as in `[expert]`, whose own is the default. For a graded network, a key may be a threshold
                on a level in `predict`'s units, such as "PSA < 10".
            actions: those that it may use, besides doing nothing. By default, all but those that
                were only ever scheduled by a condition, as a challenge is, if that leaves any.
            discount: likewise.
            goal: which of the expert's goals, if there are several. By default, the likeliest.
            steps: to add rewards up over. By default, until the discount has fallen to 0.05, or 100.
            trajectories: how many to simulate for each value.
        """
        from fasteeinfer.explain.treatment import treatment

        self._warn_if_unconverged()
        return treatment(self, goal, reward, discount, condition, steps, trajectories, seed, actions)

    def attractors(
        self, *, off: Names = (), on: Names = (), most: int = 1000, draws: int = 200, seed: int = 0
    ) -> "pd.DataFrame":
        """kind, states, on, varying, probability, share: the attractors that the true network may have.

        `share` is the mean size of the basin where the attractor exists. Above 20 components there are trap
        spaces in place of cycles, and no basins. See `Network.attractors` for the rest.

        A graded network has steady states, which are `stable` or not. Their `states` are the median levels,
        `on` names the components above their middle, and `share` is that of random starts which settle there.
        """
        from fasteeinfer.explain.prediction import probable_attractors

        self._warn_if_unconverged()
        return probable_attractors(self, holds_of(self.problem.components, off, on), most, draws, seed)

    # Files and printing

    def to_dict(self) -> dict[str, Any]:
        """The summary that `--json` prints. Numbers that are not finite become None."""
        return tables.summary(self)

    def save(self, path: Filename) -> None:
        """Write the result, its problem, data and seed, for `load_result`."""
        store.write(path, "result", self.to_dict() | pack_posterior(self))

    def network(self, model: Any = None) -> Network:
        """The most probable network, or that of a row of `models`. Drivers have no rule, so become inputs.

        If networks that behave differently are tied for first place, none is picked: it is an error.
        """
        problem: Any = self.problem
        problem.description.require_network()
        if model is None:
            settings, cautions = tables.best_settings(self)
            for caution in cautions:
                kind = ConvergenceWarning if caution == self.diagnostics.get("warning") else UserWarning
                warnings.warn(caution, kind, stacklevel=2)
            model = Chosen(settings)
        elif hasattr(model, "keys") and "rank" in model:
            model = {unknown.name: model[unknown.name] for unknown in problem.unknowns}
        return Network.of(problem.network(model))

    def report(self, path: Filename) -> None:
        """Write one self-contained HTML page."""
        from fasteeinfer.report.page import save_page

        save_page(self, path)

    def _repr_html_(self) -> str:
        from fasteeinfer.report.document import as_html, summary

        return as_html("fragment.html", sections=summary(self))

    def __repr__(self) -> str:
        from fasteeinfer.report.document import summary

        return as_text(summary(self))


def load_result(path: Filename) -> Result:
    """A result that `Result.save` or `fasteeinfer infer --out` wrote."""
    content = store.read(path, "result")
    try:
        return Result.of(unpack_posterior(content))
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: this saved result is damaged: {error!r}") from None
