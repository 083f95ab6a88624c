"""The scores and tables of a result."""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fasteeinfer.api.interventions import Interventions
from fasteeinfer.core.posterior import Posterior, Rows, guarded_posterior
from fasteeinfer.core.scores import expert_term
from fasteeinfer.explain import tables
from fasteeinfer.explain.parameters import parameter_draws
from fasteeinfer.explain.ranking import ranking
from fasteeinfer.explain.timing import timing_rows
from fasteeinfer.inference.exhaustive import Exhaustive, streams
from fasteeinfer.utils.errors import UnavailableError
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.resources import thread_count

if TYPE_CHECKING:
    import pandas as pd


class ResultTables(Interventions):
    @cached_property
    def _unscreened(self) -> Posterior:
        """With every candidate and account scored in full, where the search screened them."""
        if not self.job.screened or streams(self.problem):
            return self
        job = replace(self.job, screened=False)
        return Exhaustive(self.engine, job, measure=False).run(thread_count(self.threads))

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
        return np.asarray(self._all_scores()[0])

    @property
    def transition_term(self) -> Floats:
        """The measurements' part of `log_likelihood`, equation (17)."""
        return np.asarray(self._all_scores()[1])

    @property
    def expert_term(self) -> Floats:
        """The actions' part of `log_likelihood`, equation (18)."""
        return expert_term(self.log_likelihood, self.transition_term)

    @cached_property
    def posterior(self) -> Floats:
        """One for each candidate, in candidate order."""
        return guarded_posterior(self.problem, self.job.method, self._all_scores())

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
        return self._frame(tables.edges(self), ("source", "target", "value", "probability"))

    @property
    def ranking(self) -> "pd.DataFrame":
        """source, target, probability, sign, actions_alone: a row for each unknown edge, the likeliest first.

        `actions_alone` marks an edge that the actions support, and the readings do not.
        A graded edge also has its `strength` if it is present, between `low` and `high` with probability 0.9.
        """
        return self._frame(*ranking(self))

    def save_ranking(self, path: str | os.PathLike[str]) -> None:
        """Write `ranking` as an edge table that Cytoscape imports: `.csv`, `.tsv` or `.txt`."""
        from fasteeinfer.io.networks.ranking_file import save_ranking

        save_ranking(self.ranking, path)

    @property
    def effects(self) -> "pd.DataFrame":
        """action, trajectory, target, probability, mean: what the actions with unknown effects did.

        `trajectory` is empty for a shared effect. An unrecorded push has a `begin` and an `end`.
        """
        columns = "action", "trajectory", "target", "probability", "mean", "begin", "end"
        return self._frame(self.summary.tables.get("effects", []), columns)

    @property
    def unknowns(self) -> "pd.DataFrame":
        """unknown, kind, value, probability: as `edges`, for unknowns of every kind."""
        return self._frame(tables.unknowns(self), ("unknown", "kind", "value", "probability"))

    @property
    def timing(self) -> "pd.DataFrame":
        """inertia, substeps, probability: the timings that the data leave open, the likeliest first."""
        return self._frame(timing_rows(self), ("inertia", "substeps", "probability"))

    @property
    def parameters(self) -> "pd.DataFrame":
        """The continuous unknowns, with 90% intervals. A posterior gives its mean and standard deviation."""
        columns = "parameter", "estimate", "standard_error", "low", "high"
        return self._frame(self.summary.tables.get("parameters", []), columns)

    @property
    def parameter_draws(self) -> dict[str, Any]:
        """Each continuous or listed unknown's draws as [chain, draw], for `arviz.convert_to_dataset`."""
        self._warn_if_unconverged()
        return parameter_draws(self)

    @property
    def models(self) -> "pd.DataFrame":
        """The leading models by posterior: each unknown's value, the scores, and a rank that ties share."""
        return self._frame(tables.models(self, self._unscreened.summary.by_posterior, by_posterior=True))

    @property
    def map_models(self) -> "pd.DataFrame":
        """Every model tied for the highest posterior, equation (8)."""
        ranked = self.summary.by_posterior
        return self._frame(tables.models(self, ranked, by_posterior=True, count=ranked.tied))

    @property
    def ml_models(self) -> "pd.DataFrame":
        """Every model tied for the highest likelihood, equation (8)."""
        ranked = self.summary.by_likelihood
        return self._frame(tables.models(self, ranked, by_posterior=False, count=ranked.tied))

    @property
    def evidence(self) -> "pd.DataFrame":
        """Each unknown's likeliest value, with its log-odds split between measurements and actions."""
        return self._frame(tables.evidence(self))

    @property
    def accounts(self) -> "pd.DataFrame":
        """For each experimenter, the posterior of each account of how they chose the actions."""
        return self._table("accounts", "account", "probability", "meaning")

    @property
    def goals(self) -> "pd.DataFrame":
        """The posterior of each goal, if the experimenter is an expert of any kind."""
        return self._table("goals", "goal", "discount", "probability")

    @property
    def confidence(self) -> "pd.DataFrame":
        """Where it was left out: its joint estimate (24), posterior mean and 90% credible interval."""
        return self._table("confidence", "estimate", "mean", "low", "high")

    @property
    def confidence_posterior(self) -> "pd.DataFrame":
        """Where it was left out: its probability at each point of a grid."""
        return self._table("confidence_posterior", "confidence", "probability")

    @property
    def joint_model(self) -> dict[str, Any] | None:
        """The model of the joint estimate (24) of model and confidence, or one with its dynamics."""
        settings = (
            self._unscreened if "confidence" in self.summary.abridged else self
        ).summary.joint_settings
        return None if settings is None else self.problem.values_of(settings)

    @property
    def believed(self) -> "pd.DataFrame":
        """What each experimenter appears to believe of each unknown, if they are a biased expert."""
        return self._table("believed", "unknown", "source", "target", "value", "probability")

    def _frame(self, rows: Rows, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        frame = tables.frame(rows, columns)
        if warning := self._warn_if_unconverged():
            frame.attrs["warning"] = warning
        return frame

    def _table(self, name: str, *columns: str) -> "pd.DataFrame":
        found = self._unscreened if name in self.summary.abridged else self
        return self._frame(found.summary.tables[name], ("experimenter", *columns))
