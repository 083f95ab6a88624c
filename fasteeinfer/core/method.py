"""Which likelihood to use, and which accounts of the experimenter it averages over."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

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
Pinned = str | Mapping[str, str] | None


@dataclass(frozen=True)
class Method:
    likelihood: str
    account: Pinned = None  # for all experimenters, or by name; the others' are averaged over
    confidence: float | None = None  # in place of the problem's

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
        return cls(likelihood, dict(account) if isinstance(account, Mapping) else account)

    @property
    def is_literal(self) -> bool:
        """Whether it takes the paper's model at its word, and allows for no departure from it."""
        return self.likelihood in ("exact", "paper")

    def accounts(self, experimenter: str | None) -> tuple[str, ...]:
        """Those that are open for one experimenter; their priors are equal."""
        if self.likelihood != "robust":
            return () if self.likelihood == "conventional" else ("expert",)
        pinned = self.account.get(experimenter or "") if isinstance(self.account, Mapping) else self.account
        return tuple(ACCOUNTS) if pinned is None else (pinned,)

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
