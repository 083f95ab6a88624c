"""A network problem, with the parts that read files or build other kinds of model."""

import os
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, cast, overload

from fasteeinfer.core import MOST_OPEN, Candidate, Model
from fasteeinfer.io.definitions import naming
from fasteeinfer.io.problem_file import is_general_example, read_tables
from fasteeinfer.models.boolean import network as model
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.models.boolean.schema import NetworkTable, ProblemTable
from fasteeinfer.models.network_tables import BOOLEAN_KEYS, NetworkTables
from fasteeinfer.utils import Filename, InputError, validate

from .network import Network, load_network
from .registry import model_named

if TYPE_CHECKING:
    from fasteeinfer.models.tabular.problem import TabularProblem

    _Base = BooleanModel  # so that type checkers see a concrete class, with every method
else:
    _Base = NetworkTables


class Problem(_Base):
    """What is known of a Boolean or graded network and its experiment, and what is to be inferred.

    The keyword arguments are a problem file's tables: `network`, and optionally `actions`, `expert`,
    `observation`, `conditions` and `data`. `name` labels results, and paths are relative to `folder`.
    In Python, `network["file"]` may also be a `Network`, and `network["priors"]` a DataFrame.

    Do not change a problem's attributes: `replace` and `fix` return new problems.

    Attributes:
        name: labels its results.
        kind: "boolean" or "graded".
        components: their names, in the order of the data's columns.
        action_names: in the order of their indices.
        conditions: by name.
        expert: its goals, policy and confidence, or None.
        observation: the measurement model.
        unknowns: each one's `name`, `kind`, `values` and `prior`.
        parameters: the continuous unknowns, which only a `TabularProblem` has.
        n_candidates: how many ways there are to give every unknown a value.
        notes: on how the files that it names were read.

    Examples:
        >>> edge = {"source": "A", "target": "B", "unknown": True}
        >>> Problem(network={"components": ["A", "B"], "edges": [edge]})
        Problem('problem': 2 components, 1 unknown, 3 candidates)
    """

    def __new__(cls, /, **tables: Any) -> Self:
        kind: Any = cls
        if cls is Problem:
            kind = model_named("graded" if _says_graded(tables) else "boolean")
        return super().__new__(kind)

    @classmethod
    def from_dict(cls, tables: Mapping[str, Any]) -> Self:
        return cast(Self, Problem(**tables))  # `replace` may change the kind

    def _take_tables(self, tables: dict[str, Any]) -> tuple[dict[str, Any], model.Network | None]:
        """Reads any network file, and any table of priors, that the tables name."""
        network = _table(tables, "network")
        sources = _table(network, "unknown").get("sources")
        named = [sources, *(network.get(key) for key in ("file", "nodes", "priors"))]
        if files := [Path(name).name for name in named if isinstance(name, str | os.PathLike)]:
            tables = tables | {"read_from": files}
        frame = network["priors"] if hasattr(network.get("priors"), "columns") else None
        if frame is not None:
            tables = tables | {"network": {**network, "priors": None}}
        tables, published = super()._take_tables(tables)
        given = validate(ProblemTable, tables, "")
        keys = "file", "nodes", "components"
        table = validate(NetworkTable, {key: given.network.get(key) for key in keys}, "[network]")
        folder = Path(given.folder or "")
        if table.file is not None:
            published = load_network(folder / table.file, nodes=folder / table.nodes if table.nodes else None)
        elif table.nodes is not None:
            raise InputError("[network] nodes: it goes with a `file` of edges")
        network = {key: value for key, value in given.network.items() if key not in ("file", "nodes")}
        components = table.components or (published.components if published else ())
        if components and (sources is not None or network.get("priors") or frame is not None):
            from fasteeinfer.io.networks.priors import with_prior_knowledge

            network |= {} if frame is None else {"priors": frame}
            notes = list(given.notes)
            network = with_prior_knowledge(network, components, folder, notes)
            tables |= {"notes": list(dict.fromkeys(notes))} if notes else {}
        return tables | {"network": network}, published

    def network(self, candidate: Candidate = None) -> Network:
        """One candidate's network, the true one by default. Drivers have no rule, so they become inputs."""
        return Network.of(super().network(candidate))

    def to_tabular(self) -> "TabularProblem":
        """The same Boolean problem as a general HMM with dense arrays."""
        from fasteeinfer.models.tabular.from_boolean import from_boolean

        if self.kind != "boolean":
            raise InputError(f"{self.name} is a graded network, so it has no table of states")
        return from_boolean(self)


class BooleanProblem(Problem, BooleanModel):
    def __init__(self, /, **tables: Any) -> None:
        super().__init__(**tables)
        if not self.leaves_dynamics_open:
            self.require_boolean()


def _table(tables: Any, key: str) -> Any:
    """Before the tables are validated, it may be anything."""
    table = tables.get(key)
    return table if isinstance(table, Mapping) else {}


def _is_genome(network: Mapping[str, Any]) -> bool:
    """Too many edges are opened for a Boolean network, and nothing says that it is one."""
    components = network.get("components")
    if not isinstance(components, Sized) or len(components) <= MOST_OPEN:
        return False
    is_all = (
        network.get("unknown") not in (None, "listed") and _table(network, "unknown").get("targets") is None
    )
    return is_all and not any(network.get(key) for key in ("file", "weights", *BOOLEAN_KEYS))


def _says_graded(tables: Mapping[str, Any]) -> bool:
    network = _table(tables, "network")
    if network.get("dynamics") is not None:
        return network["dynamics"] == "graded"
    groups = _table(tables, "actions"), _table(tables, "conditions")
    designs = [_table(group, name) for group in groups for name in group]
    return _is_genome(network) or any(
        each.get("affects") is not None or each.get("scale") for each in designs
    )


@overload
def load_problem(problem: Literal["illustrative", "benchmark"]) -> "TabularProblem": ...  # type: ignore[overload-overlap]
@overload
def load_problem(problem: Filename) -> Problem: ...
def load_problem(problem: Filename) -> Model:
    """Reads a problem file, whose paths are relative to its folder, or a bundled example by name.

    "p53" and "gut" are each a `Problem`; "illustrative" and "benchmark" are each a `TabularProblem`.
    """
    if is_general_example(problem):
        from fasteeinfer.models.tabular import examples

        return getattr(examples, str(problem))()
    tables = read_tables(problem)
    with naming(problem):
        return Problem(**tables)
