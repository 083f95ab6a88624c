"""What each of some trials would teach about the unknowns, given those that were taken before it.

Both measures work on a posterior's weighted draws and on imagined futures. Gains are in bits.
"""

import numpy as np
from scipy.special import entr, rel_entr, softmax

from fasteeinfer.core.space import Settings
from fasteeinfer.utils.logspace import Floats

BIT = np.log(2)


def _indicators(settings: Settings) -> np.ndarray:
    """[unknown, draw, setting]."""
    return settings.T[..., None] == np.arange(settings.max(initial=0) + 1)


class MutualInformation:
    """The expected divergence of the posterior after a trial from that before it. It is exact but for the
    luck of the futures, and cannot exceed the entropy of the draws."""

    def __init__(self, log_likelihoods: list[Floats], weights: Floats, settings: Settings) -> None:
        """From [trial, future, draw]. Under every trial, a future has the same draw as its truth."""
        classes = np.unique(settings, axis=0, return_inverse=True)[1]
        order = np.argsort(classes)
        self._firsts = np.unique(classes[order], return_index=True)[1]
        self._settings = settings[order]
        self._scores = np.take(log_likelihoods, order, 2)
        self._log_posterior = np.log(weights[order])[None]

    def _by_class(self, log_posterior: Floats) -> Floats:
        return np.add.reduceat(softmax(log_posterior, 1), self._firsts, 1)

    def gains(self) -> Floats:
        """[trial, future]."""
        before = self._by_class(self._log_posterior) + 1e-300
        after = (self._by_class(self._log_posterior + scores) for scores in self._scores)
        return np.array([rel_entr(each, before).sum(1) for each in after]).clip(0) / BIT

    def take(self, trial: int) -> Floats:
        """[unknown]: what it teaches about each."""
        indicators = _indicators(self._settings)
        before = softmax(self._log_posterior, 1) @ indicators + 1e-300
        self._log_posterior = self._log_posterior + self._scores[trial]
        after = softmax(self._log_posterior, 1) @ indicators
        return rel_entr(after, before).sum(2).mean(1) / BIT


class ExplainedEntropy:
    """Each unknown's information, from the share of its variance that its target's readings would explain.

    A trial is taken by the update of an ensemble Kalman filter, one for each target. No draw is ever weighed,
    so the gains do not stop at the logarithm of their number.
    """

    def __init__(
        self, signals: list[Floats], weights: Floats, settings: Settings, targets: np.ndarray, draws: int
    ) -> None:
        """`signals` are each trial's expected readings [draw, future, row, component], over their noise.

        They correlate with the settings by chance, as so many independent `draws` would.
        """
        self._draws = draws
        self._entropy = entr(weights @ _indicators(settings)).sum(1)
        self._lengths = np.array([signal.shape[2] for signal in signals])
        self._firsts = self._lengths.cumsum() - self._lengths
        self._futures = signals[0].shape[1]

        def anomalies(values: np.ndarray) -> Floats:
            """[..., draw], whose products are covariances."""
            return np.asarray((values - (values @ weights)[..., None]) * np.sqrt(weights), np.float32)

        readings = np.concatenate(signals, 2).transpose(3, 1, 2, 0)
        unknowns = anomalies(settings.T)
        unknowns /= np.linalg.norm(unknowns, axis=1, keepdims=True)
        self._groups = []  # each target's unknowns, and its readings and then those [future, row, draw]
        for target in np.unique(targets):
            own = np.flatnonzero(targets == target)
            tiled = np.tile(unknowns[own], (self._futures, 1, 1))
            self._groups.append((own, np.concatenate([anomalies(readings[target]), tiled], 1)))
        self._known = np.zeros((self._futures, len(targets)), np.float32)  # the shares explained so far
        self._added = np.zeros((len(signals), *self._known.shape), np.float32)

    def _bits(self, share: np.ndarray) -> Floats:
        """That of a Gaussian channel while the signal is weak, levelling off at the unknown's entropy."""
        weak = 0.5 * share / np.maximum(1 - share, 1e-6)
        return np.where(weak > 0, -self._entropy * np.expm1(-np.abs(weak) / self._entropy), weak) / BIT

    def _gain(self, trial: int) -> Floats:
        """[unknown]."""
        return (self._bits(self._known + self._added[trial]) - self._bits(self._known)).mean(0)

    def gains(self) -> Floats:
        """[trial, 1]: the mean over the futures."""
        for length in np.unique(self._lengths):
            trials = np.flatnonzero(self._lengths == length)
            rows = self._firsts[trials, None] + np.arange(length)
            for own, ensemble in self._groups:
                readings = ensemble[:, rows]
                unknowns = ensemble[:, -len(own) :]
                covariance = (ensemble[:, rows.ravel()] @ unknowns.mT).reshape(*readings.shape[:3], -1)
                precision = np.linalg.inv(np.eye(length) + readings @ readings.mT)
                explained = (covariance * (precision @ covariance)).sum(2)
                # Each degree of freedom would explain one draw's share of any variance, by chance.
                freedom = length - np.trace(precision, axis1=2, axis2=3)
                by_chance = freedom[..., None] * np.square(unknowns).sum(2)[:, None] / self._draws
                self._added[trials[:, None], :, own] = (explained - by_chance).transpose(1, 2, 0)
        return np.array([[max(self._gain(trial).sum(), 0)] for trial in range(len(self._added))])

    def take(self, trial: int) -> Floats:
        """[unknown]: what it teaches about each, as `gains` last found."""
        for _, ensemble in self._groups:
            readings = ensemble[:, self._firsts[trial] :][:, : self._lengths[trial]]
            _, spreads, directions = np.linalg.svd(readings, full_matrices=False)
            shrinkage = 1 - 1 / np.hypot(1, spreads)
            ensemble -= (ensemble @ directions.mT * shrinkage[:, None]) @ directions
        gain = self._gain(trial)
        self._known += self._added[trial]
        return gain
