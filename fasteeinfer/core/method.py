"""Which likelihood to use, and which accounts of the experimenter it averages over."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from fasteeinfer.core.data import Data
from fasteeinfer.core.model import Model
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.validation import one_of, suggestion

LIKELIHOODS = ("robust", "exact", "paper", "conventional")
ACCOUNTS = {
    "expert": "an expert who sees the true state",
    "observer": "an expert who sees only the measurements",
    "biased": "an expert who believes in a different model",
    "protocol": "a schedule, habit or reaction that says nothing about the model",
}
# Sampled hidden states cannot score the others. Every engine takes this expert, and all must weigh the same.
OF_LOOK_AHEAD = "expert", "protocol"
SURE = 0.95  # the actions alone never take an edge this far
SUBSTANTIAL = 3.0  # odds: evidence of less is hardly any
Pinned = str | Mapping[str, str] | None


@dataclass(frozen=True)
class Method:
    likelihood: str
    account: Pinned = None  # for all experimenters, or by name; the others' are averaged over
    confidence: float | None = None  # in place of the problem's
    open: tuple[str, ...] = tuple(ACCOUNTS)  # the accounts of someone who is not pinned
    doubt: float = 0.0  # the least chance that the expert is wrong about one unknown

    @classmethod
    def of(cls, problem: Model, likelihood: str | None = None, account: Pinned = None) -> "Method":
        if likelihood is None:
            likelihood = "conventional" if problem.expert is None and account is None else "robust"
        one_of(likelihood, LIKELIHOODS, "likelihood")
        if problem.expert is None and likelihood != "conventional":
            if likelihood != "robust" or account is not None:
                raise InputError(f"{problem.name}: the {likelihood} likelihood needs an [expert] table")
            likelihood = "conventional"  # with no expert, the only account left says nothing about the model
        if account is not None and likelihood != "robust":
            raise InputError(
                f"an account can be pinned under the robust likelihood, not the {likelihood} one"
            )
        for name in account.values() if isinstance(account, Mapping) else filter(None, [account]):
            one_of(name, tuple(ACCOUNTS), "account")
        method = cls(likelihood, dict(account) if isinstance(account, Mapping) else account)
        if problem.expert is None or likelihood != "robust" or isinstance(account, str):
            return method
        if problem.parameters:  # a biased expert would need a second set of them
            return replace(method, open=("expert", "observer", "protocol"))
        if problem.expert.looks_ahead:
            method = replace(method, open=OF_LOOK_AHEAD)
        is_network = problem.by_component or any(unknown.kind == "edge" for unknown in problem.unknowns)
        return replace(method, doubt=_least_doubt(problem)) if is_network else method

    @property
    def is_literal(self) -> bool:
        """Whether it takes the paper's model at its word, and allows for no departure from it."""
        return self.likelihood in ("exact", "paper")

    def accounts(self, experimenter: str | None) -> tuple[str, ...]:
        """Those that are open for one experimenter; their priors are equal."""
        if self.likelihood != "robust":
            return () if self.likelihood == "conventional" else ("expert",)
        pinned = self.account.get(experimenter or "") if isinstance(self.account, Mapping) else self.account
        return self.open if pinned is None else (pinned,)

    def check(self, data: Data) -> None:
        for name in self.account if isinstance(self.account, Mapping) else ():
            one_of(name, tuple(dict.fromkeys(data.experimenters or ())), "experimenter")

    def unused(self, problem: Model, data: Data) -> Iterator[str]:
        """A note for each setting by name that met nobody: the name may be misspelt, or of other data."""
        present = tuple(dict.fromkeys(data.experimenters or ()))
        stated = (
            ()
            if problem.expert is None or self.likelihood == "conventional"
            else problem.expert.confidence_by_name
        )
        pinned = self.account if isinstance(self.account, Mapping) else ()
        for what, names in (("confidence", stated), ("account", pinned)):
            for name in names:
                if name not in present:
                    yield (
                        f"The {what} given for {name!r} was not used: the data have no such experimenter"
                        + (suggestion(name, present) or ".")
                    )


def _least_doubt(problem: Model) -> float:
    """The least that keeps an edge below `SURE` until the readings give substantial evidence of it.

    That is 0.2 for edges that start at even odds or less, and 0.35 for those with three equal values.
    An edge with a higher prior than that rests on the prior.
    """
    edges = (each for each in problem.unknowns if each.kind == "edge" and 0 in each.values)
    absent = min((each.prior[each.values.index(0)] for each in edges), default=1.0)
    odds = SUBSTANTIAL * (1 / min(max(absent, 1 / 3), 1 / 2) - 1)
    return round((1 - SURE) * (1 + odds), 6)
