"""Data, unknowns, the expert, the protocols between the layers, and the record of a posterior."""

# ruff: noqa: F401
from .data import NO_ACTION, SUSPECT_COLUMNS, UNRECORDED, Data, Readings, Suspects
from .data_settings import DataSettings
from .description import Attractor, Attractors, Description, Edge, SteadyState
from .designs import (
    Doses,
    Names,
    check_condition,
    check_goal,
    component_indices,
    holds_of,
    idle_action,
    schedule,
    settles,
    settling,
    unmeasured,
    usual_gap,
    with_columns_of,
    with_settling,
)
from .environment import (
    NO_POLICY,
    OPEN,
    Actions,
    Condition,
    Draw,
    Environment,
    Holds,
    Policy,
    Scenarios,
    Settling,
    States,
    blank_paths,
    by_row,
)
from .estimators import Controller, Outlook, Planner, StateEstimator, Tracker
from .expert import HORIZONS, Expert, Goal, action_values, log_policy, tie
from .forecast import (
    AT_ONCE,
    DYNAMICS,
    LARGEST,
    LEVELS,
    Forecast,
    draws_per_row,
    moments,
    stretches,
    surprise_parts,
    time_numbers,
)
from .job import (
    ACCOUNTS,
    BASE_BYTES,
    CHAINS,
    OF_LOOK_AHEAD,
    SUBSTANTIAL,
    WORTH_EXACT,
    Believed,
    Cost,
    ExpertTooCostly,
    Job,
    Method,
    Pinned,
    Request,
    SamplingOptions,
    Timings,
)
from .model import MOST_OPEN, Model, looking_ahead, require_model
from .parameters import Box, Density, Parameter, is_prior
from .posterior import (
    MOST_TIED,
    RANKED,
    Attribution,
    Posterior,
    Ranked,
    Rows,
    Scores,
    Summary,
    added,
    doubt_of,
    doubting_posterior,
    expert_term,
    guarded,
    guarded_posterior,
    mixed,
    normalised_posterior,
    ties_with,
)
from .protocols import Candidates, Delegating, Engine, Likelihood, PartState, Search, Weigh, Work
from .space import (
    MODEL_COLUMNS,
    Candidate,
    Choices,
    Chosen,
    Factor,
    Settings,
    Space,
    Unknown,
    UnknownEdges,
    every_setting,
)
