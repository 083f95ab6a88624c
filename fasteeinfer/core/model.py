"""What every kind of model answers. Searches, explanations and the report know a problem only by this."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
from numpy.random import Generator

from fasteeinfer.utils import (
    AnyDict,
    AnyMapping,
    Floats,
    InputError,
    Integers,
    Ints,
    Strings,
    UnavailableError,
    draw_indices,
)

from .data import Data, Readings, Suspects
from .data_settings import DataSettings
from .description import Attractors, Description
from .environment import Condition, Draw, Environment, Holds, Settling
from .expert import HORIZONS, Expert
from .forecast import Forecast
from .parameters import Parameter
from .space import Candidate, CandidateGrid, Settings, Space

MOST_OPEN = 1000  # components, of a network that may be Boolean with every edge unknown


class Observation(Protocol):
    """How the hidden state shows in the readings."""

    def check(self, data: Data) -> None:
        """Refuse the first reading that cannot occur."""

    def log_odds(self, readings: Readings) -> Floats: ...

    def to_table(self) -> AnyDict: ...


# What a user sees of a problem. The rest is for the engines.
SHOWN = (
    "name kind components action_names conditions expert observation unknowns parameters n_candidates notes"
)
METHODS = "replace fix at network transition_matrix to_dict to_tabular"


class _Facade(ABCMeta):
    def __dir__(cls) -> list[str]:
        return [name for name in super().__dir__() if name[0] == "_" or name in METHODS.split()]


class Model(CandidateGrid, metaclass=_Facade):
    """A hidden Markov model with unknown parts, the experiment done on it, and how it was measured."""

    kind: ClassVar[str]  # its name in stored files
    components: Strings  # the columns of its data
    action_names: Strings
    has_actions: bool
    conditions: Mapping[str, Condition]
    expert: Expert | None
    data_settings: DataSettings
    notes: Strings = ()  # on how the files that it names were read
    symbols: Strings | None = None  # of categorical readings
    settle: Settling = 0
    parameters: tuple[Parameter, ...] = ()  # the continuous unknowns, which `unknowns` leaves out
    stated_initial: Mapping[int, float] = {}  # of a graded network: `[network] initial`
    inputs: Ints = ()  # components that are set from outside
    inhibitors: Mapping[int, int] = {}  # of a Boolean network: the hidden input, after all others, for each
    drivers: Ints = ()  # components that are measured, and not modelled
    ruleless: Ints = ()  # those that `adapted_to` makes drivers, if they are measured

    leaves_dynamics_open: bool = False  # its data are to say if it is a Boolean or a graded network
    timings: tuple[tuple[float, int], ...] = ()  # a network's candidates' inertia and substeps
    # If those are left out: each way to fill them in, as keys of `[network]`, and its prior; the usual first.
    open_timings: Sequence[tuple[AnyDict, float]] = ()

    def __dir__(self) -> list[str]:
        return [*dir(type(self)), *SHOWN.split()]

    if TYPE_CHECKING:

        @property
        def observation(self) -> Observation: ...

    @abstractmethod
    def to_dict(self) -> AnyDict:
        """Plain tables and arrays, for `from_dict`."""

    @classmethod
    @abstractmethod
    def from_dict(cls, tables: AnyMapping) -> Self: ...

    @abstractmethod
    def replace(self, /, **tables: Any) -> Self:
        """A new problem with these tables' keys merged in."""

    def fix(self, names: str | Iterable[str]) -> Self:
        """A new problem in which the named unknowns are known, at their truth."""
        raise InputError(f"{self.name}: only a Boolean network's unknowns can be fixed")

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def n_actions(self) -> int:
        return len(self.action_names)

    @property
    def complete(self) -> bool:
        """No parameter is left to be estimated."""
        return True

    @property
    def takes_uneven_times(self) -> bool:
        """Whether samples may keep their own times, and need not be laid on even steps."""
        return self.leaves_dynamics_open

    def adapted_to(self, data: Data, literal: bool = False) -> tuple[Self, Strings]:
        """With what depends on which readings there are filled in, and notes that say what was.

        If `literal`, the data overrule nothing that the problem states.
        """
        return self, ()

    def with_parameters(self, network: Mapping[str, float]) -> Self:
        """Quickly, with numbers for the noise or the timing."""
        return self.replace(network=network)

    def with_usual_timing(self) -> Self:
        """With the paper's timing stated, if it was left out."""
        return self.with_parameters(self.open_timings[0][0]) if self.open_timings else self

    def with_any_start(self) -> Self:
        """The problem for stretches of data that begin part of the way through a trajectory."""
        return self

    def specify(self, candidate: Candidate) -> tuple["Model", Ints]:
        """The model with any continuous unknowns at this candidate's values, and its settings in that."""
        return self, self.settings(candidate)

    def require_listed(self) -> None:
        if self.parameters:
            raise InputError(
                f"{self.name}: {self.parameters[0].name} is continuous, so this needs its value. "
                "Use `problem.at(values)`, or the `problem` of a result."
            )

    @property
    def description(self) -> Description["Model"]:
        return Description(self)

    # The prior, and the candidates that behave alike

    @abstractmethod
    def log_prior(self, settings: Settings) -> Floats: ...

    @property
    def restricts_jointly(self) -> bool:
        """Whether the prior rules out candidates whose values it allows one by one."""
        return False

    def draw_settings(self, count: int, rng: Generator) -> Settings:
        """Candidates from the prior."""
        settings = np.empty((count, len(self.unknowns)), np.int32)
        for column, unknown in enumerate(self.unknowns):
            settings[:, column] = draw_indices(np.tile(unknown.prior, (count, 1)), rng)
        return settings

    @property
    @abstractmethod
    def space(self) -> Space:
        """The classes of identical dynamics. Raises TooLargeError if they cannot be listed."""

    @property
    def small_space(self) -> Space | None:
        """`space`, if it is quick to list and candidates can share a class."""
        return None

    def behaviours(self, settings: Settings) -> Integers:
        """Rows [candidate] that are equal where the dynamics are, however many the classes."""
        return self.space.classes_of(settings)[:, None]

    def distances(self, truth: Sequence[int]) -> Floats:
        """Each candidate's L1 distance from this one. Two different texts, such as rules, are 1 apart."""
        total = np.zeros(1)
        for unknown, setting in zip(self.unknowns, truth, strict=True):
            values = np.array(unknown.values).reshape(len(unknown.values), -1)
            gaps = values != values[setting] if values.dtype.kind in "Ub" else abs(values - values[setting])
            total = np.add.outer(total, gaps.sum(1)).ravel()
        return total

    # The hidden state and its readings

    n_states: int
    n_levels = 2  # the values that a label may take
    by_component: ClassVar[bool]  # the state has a value for each column, measured alike by all candidates

    @property
    @abstractmethod
    def state_names(self) -> Strings:
        """What a `StateEstimator` gives a number for: each component, or else each state."""

    @property
    def screened(self) -> Iterable[int]:
        """The components that a screen holds, unless it is told which."""
        return range(len(self.state_names))

    @abstractmethod
    def labels_of(self, states: Integers) -> Integers:
        """[row, column]: the labels that mark these states, given by index, as known."""

    @abstractmethod
    def environment(self, settings: Sequence[int], condition: str | None) -> Environment:
        """One candidate's simulator."""

    def log_odds(self, readings: Readings) -> Floats:
        """[step, column]: the log-odds that a reading is of the high level; NaN if missing. The same for
        all candidates. The account of unrelated actions looks for reactions to these."""
        return self.observation.log_odds(readings)

    @abstractmethod
    def forecast(
        self, data: Data, predicted: Floats, best: Sequence[int], rng: Generator
    ) -> Iterator[Forecast]:
        """Stretch by stretch, from the state's distribution [row, state name] before each row's readings."""

    def follow(
        self, draws: Callable[[int], list[Draw]], data: Data, given: int | None, rng: Generator
    ) -> tuple[Floats, Floats]:
        """`Engine.forecast`, from a way to draw at most so many of the posterior's models."""
        raise UnavailableError(f"{self.name}: this kind of model cannot forecast a table: use `predict`")

    def suspects(self, data: Data) -> Suspects:
        return Suspects(data, np.zeros(data.values.shape, bool), np.zeros(len(data.columns), bool))

    def can_draw(self, data: Data) -> bool:
        """Whether readings like these can be simulated. If not, a forecast's surprises are raw."""
        return True

    def attractors(
        self, settings: Sequence[int], holds: Mapping[int, bool], most: int, basins: bool
    ) -> Attractors:
        """One candidate's: with `basins`, its fixed points and cycles; without, its minimal trap spaces."""
        raise UnavailableError(f"{self.name}: only a network has attractors; `predict` shows where this goes")

    # The experiment

    def expert_of(self, settings: Sequence[int]) -> Expert | None:
        """One candidate's, where the reward, discount or confidence is among the unknowns."""
        return self.expert

    def condition(self, name: str | None) -> Condition:
        """An empty one for None."""
        return Condition() if name is None else self.conditions[name]

    def steady(self, condition: str | None) -> bool:
        """Whether its trajectories start at a steady state."""
        own = self.condition(condition).settle
        return (self.settle if own is None else own) == "steady"

    @property
    def steps_to_steady(self) -> int:
        """The steps that stand for `settle = "steady"`: none, in a model that solves for that state."""
        return 0

    def holds(self, condition: str | None) -> Holds:
        return tuple(sorted(self.condition(condition).holds.items()))

    def action_index(self, action: str | int) -> int:
        names = self.action_names
        if isinstance(action, str) and action in names:
            return names.index(action)
        if isinstance(action, int | np.integer) and 0 <= action < len(names):
            return int(action)
        raise InputError(f"{self.name}: the actions are {', '.join(names)}; {action!r} is not one of them")

    def check_data(self, data: Data) -> None:
        """Data that were read for one problem may be offered to another."""
        if not isinstance(data, Data):
            raise InputError(f"expected the result of `read_data` or `simulate`, not a {type(data).__name__}")
        pairs = (
            ("components", data.columns, self.components),
            ("actions", data.action_names, self.action_names),
        )
        for what, theirs, ours in pairs:
            if tuple(theirs) != ours:
                raise InputError(
                    f"{data.source} was read with the {what} {', '.join(theirs)}, but {self.name} has "
                    f"{', '.join(ours)}: read it again with this problem"
                )
        if strange := set(data.conditions or ()) - {None, *self.conditions}:
            raise InputError(
                f"{data.source} has the condition {min(map(str, strange))!r}, and {self.name} does not"
            )
        self.check_readings(data)

    @property
    def exact_inputs(self) -> list[int]:
        """The components whose readings are levels, such as doses, and not measurements."""
        return list(self.inputs) if self.takes_uneven_times else []

    def check_readings(self, data: Data) -> None:
        if self.exact_inputs:
            data = replace(data, values=data.values.copy())
            data.values[:, self.exact_inputs] = np.nan
        self.observation.check(data)


def require_model(problem: object) -> Model:
    if not isinstance(problem, Model):
        raise InputError(
            f"expected a problem, such as `load_problem` returns, not a {type(problem).__name__}"
        )
    return problem


M = TypeVar("M", bound=Model)


def looking_ahead(problem: M) -> M:
    """With the usual horizons if its expert has none, for where the optimal expert cannot be solved."""
    if problem.expert is None or problem.expert.looks_ahead:
        return problem
    return problem.replace(expert={"horizon": list(HORIZONS)})
