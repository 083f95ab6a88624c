"""Time series on the model's step grid."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.utils import (
    FEW,
    AnyDict,
    Array,
    Floats,
    Indices,
    InputError,
    Int32s,
    Int64s,
    Integers,
    Mask,
    Strings,
    counted,
    generator,
    listed,
    one_of,
)

from .immutable import immutable

UNRECORDED = -1  # an action was taken, and nobody wrote down which
NO_ACTION = -2  # only in a trajectory's last row
STRETCHES = 50  # in a sample of the data, if it is large
LEAST_STRETCH = 15  # rows of each, if it is not
_BY_ROW = (
    "values",
    "actions",
    "chosen",
    "times",
    "depth",
    "labels",
    "lines",
    "settling",
    "load",
    "below",
    "sample_times",
)


@immutable
class Data:
    """Trajectories laid end to end, one row a step. A row's action is taken after its measurement.

    Replicates are consecutive rows with equal times. The last has the action, and the others an idle one.
    """

    columns: Strings  # the problem's components, in its order
    action_names: Strings  # the problem's actions, in its order
    values: Floats  # [row, column]; NaN is missing
    actions: Int32s  # [row]: an index into action_names, UNRECORDED or NO_ACTION
    chosen: Mask  # [row]: the experimenter chose this action; False if scheduled, or with no row
    starts: Int64s  # [trajectory + 1]: each trajectory's first row, then the number of rows
    times: Floats  # [row], in the file's units
    trajectories: Strings
    experimenters: Strings | None = None  # [trajectory]
    conditions: tuple[str | None, ...] | None = None  # [trajectory]: a key of problem.conditions
    depth: Floats | None = None  # [row]: sequencing depth, for count models
    labels: Int32s | None = None  # [row, column]: the known hidden value, or -1
    source: str = "data"  # the file's name, for messages
    lines: Int64s | None = None  # [row]: where in the file, from 1; 0 for a step with no sample
    notes: Strings = ()  # how the file was read: unused columns, mapped times
    seed: int | None = None  # of simulated data
    line_word: str = "line"  # what `lines` counts: a file's lines, or a sheet's rows or columns
    symbols: Strings | None = None  # of categorical readings, which `values` holds as indices
    settling: Mask | None = None  # [row]: a blank row that stands for one of `settle`'s steps
    load: Floats | None = None  # [row]: the sample's total abundance; NaN if not measured
    below: Mask | None = None  # [row, column]: the reading is below the limit in `values`
    sample_times: Floats | None = None  # [row]: the table's own, if `times` round them to steps

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        missing = np.isnan(self.values).mean() if self.values.size else 0.0
        return (
            f"<Data from {self.source}: {counted(len(self.trajectories), 'trajectory', 'trajectories')}, "
            f"{len(self):,} "
            f"rows of {listed(self.columns)}; {missing:.0%} of readings missing>"
        )

    @property
    def readings(self) -> "Readings":
        return Readings(self.values, self.depth, self.labels, self.below)

    @property
    def lengths(self) -> Indices:
        """[trajectory]: its rows."""
        return np.diff(self.starts)

    @property
    def firsts(self) -> Indices:
        """[trajectory]: its first row."""
        return self.starts[:-1]

    @property
    def row_numbers(self) -> Indices:
        return np.arange(len(self))

    @property
    def owners(self) -> Indices:
        """[row]: its trajectory."""
        return np.arange(len(self.trajectories)).repeat(self.lengths)

    @property
    def known_choices(self) -> Mask:
        """[row]: whether its action was both chosen and recorded."""
        return self.chosen & (self.actions >= 0)

    @property
    def sampled(self) -> Mask:
        """[row]: whether the table has a row for this step."""
        return np.ones(len(self), bool) if self.lines is None else self.lines > 0

    @property
    def people(self) -> Sequence[str | None]:
        """[trajectory]: its experimenter, or None if the data name nobody."""
        return self.experimenters or [None] * len(self.trajectories)

    def gaps(self) -> Floats:
        """Between the consecutive times of each trajectory."""
        return np.diff(self.times)[self.followed()[:-1]]

    def followed(self) -> Mask:
        """[row]: whether its trajectory has another row after it."""
        followed = np.ones(len(self), bool)
        followed[self.starts[1:] - 1] = False
        return followed

    @property
    def evenly_spaced(self) -> bool:
        """Apart from the rounding of times that were typed. Replicates, which share a time, are not."""
        gaps = self.gaps()
        return not gaps.size or bool(np.ptp(gaps) < 0.1 * gaps.max())

    def recorded(self) -> Mask:
        """[row]: whether it is the user's, and not a step in which its trajectory settles first."""
        return np.ones(len(self), bool) if self.settling is None else ~self.settling

    def as_recorded(self) -> Self:
        """Without the rows in which the trajectories settle."""
        if self.settling is None:
            return self
        rows = ~self.settling
        kept = self._columns_at(rows)
        kept["settling"] = None
        starts = np.append(0, rows.cumsum())[self.starts]
        return replace(self, starts=starts, **kept)

    def _columns_at(self, rows: Array | slice) -> AnyDict:
        return {name: column[rows] for name in _BY_ROW if (column := getattr(self, name)) is not None}

    def experimenter_of_row(self) -> NDArray[np.object_]:
        """[row]: a name, or None if the data name nobody."""
        return np.array(self.people, object).repeat(self.lengths)

    def experimenter_numbers(self) -> tuple[tuple[str | None, ...], Indices]:
        """The distinct experimenters, and each trajectory's index among them."""
        numbers: dict[str | None, int] = {}
        owners = np.array([numbers.setdefault(name, len(numbers)) for name in self.people])
        return tuple(numbers), owners

    def trajectory_index(self, trajectory: int | str) -> int:
        """From its name, or its index from either end."""
        count = len(self.trajectories)
        if isinstance(trajectory, int | np.integer) and -count <= trajectory < count:
            return int(trajectory) % count
        one_of(trajectory, self.trajectories, "trajectory")
        return self.trajectories.index(trajectory)

    def trajectory_at(self, row: int) -> str:
        return self.trajectories[self.starts.searchsorted(row, "right") - 1]

    def where(self, row: int) -> str:
        """A row's place, for messages: "runs.csv, line 12 (trajectory m1, time 3)"."""
        line = f", {self.line_word} {self.lines[row]}" if self.lines is not None and self.lines[row] else ""
        return f"{self.source}{line} (trajectory {self.trajectory_at(row)}, time {self.times[row]:.12g})"

    def select(self, trajectories: Sequence[int] | Integers, rows: int | None = None) -> Self:
        """The trajectories with these indices, in this order; or so many of the first rows of each."""
        picked = np.atleast_1d(trajectories)
        count = len(self.trajectories)
        if not picked.size or picked.dtype.kind not in "iu" or picked.min() < -count or picked.max() >= count:
            raise InputError(
                f"{self.source}: select one or more trajectories by index, from 0 to {count - 1}"
            )
        return self._pieces(picked, self.firsts[picked], self.lengths[picked].clip(0, rows))[0]

    def stretches(self, count: int) -> tuple[Self, Indices]:
        """About `count` rows, in stretches spread evenly over the data; and where each of them was.

        Each stretch becomes a trajectory, whose start may be any state: see `Model.with_any_start`.
        """
        if len(self) <= count:
            return self, self.row_numbers
        lengths = self.lengths
        cuts = -(-lengths // max(LEAST_STRETCH, count // STRETCHES))
        owners = np.arange(len(lengths)).repeat(cuts)
        places = np.arange(len(owners)) - (cuts.cumsum() - cuts)[owners]
        firsts, ends = (self.starts[owners] + (places + n) * lengths[owners] // cuts[owners] for n in (0, 1))
        kept = max(1, len(owners) * count // len(self))
        # One from each of equal strata, since a stride could beat with the design.
        strata = np.arange(kept + 1) * len(owners) // kept
        picked = generator(0).integers(strata[:-1], strata[1:])
        return self._pieces(owners[picked], firsts[picked], (ends - firsts)[picked])

    def _pieces(self, owners: Integers, firsts: Integers, lengths: Integers) -> tuple[Self, Indices]:
        """Runs of rows, each from the trajectory in `owners`; and those rows."""
        starts = np.append(0, lengths.cumsum())
        rows = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(lengths)
        changes = self._columns_at(rows)
        for name in ("trajectories", "experimenters", "conditions"):
            if (by_trajectory := getattr(self, name)) is not None:
                changes[name] = tuple(by_trajectory[index] for index in owners)
        return replace(self, starts=starts, **changes), rows

    def head(self, count: int) -> Self:
        """The first `count` rows."""
        if len(self) <= count:
            return self
        kept = self.select(np.flatnonzero(self.firsts < count))
        return replace(kept, starts=kept.starts.clip(0, count), **kept._columns_at(slice(count)))


class Readings(NamedTuple):
    """Some steps' measurements."""

    values: Floats  # [step, column]; NaN is missing
    depth: Floats | None = None
    labels: Int32s | None = None
    below: Mask | None = None

    def rows(self, rows: Indices | slice) -> "Readings":
        return Readings._make(None if part is None else part[rows] for part in self)


# Readings that are far from anything that the hidden state could give.

SUSPECT_COLUMNS = "component", "value", "trajectory", "time", "row", "where", "discounted"


@immutable
class Suspects:
    data: Data
    cells: Mask  # [row, column]
    resistant: Mask  # [column]: whether the model expects some wild readings there

    @property
    def discounted(self) -> Mask:
        """[row, column]: the cells that had next to no weight."""
        return self.cells & self.resistant

    def rows(self) -> list[AnyDict]:
        """Without the copies that the reader carried into steps with no sample."""
        data = self.data
        written = self.cells & data.sampled[:, None]
        return [
            {
                "component": data.columns[column],
                "value": float(data.values[row, column]),
                "trajectory": data.trajectory_at(row),
                "time": float(data.times[row]),
                "row": row,
                "where": data.where(row),
                "discounted": bool(self.resistant[column]),
            }
            for row, column in np.argwhere(written).tolist()
        ]

    def notes(self) -> Iterator[str]:
        effect = "Such outliers have next to no weight"
        if (self.cells & ~self.resistant).any():
            effect = "With measurement parameters given in full, such outliers count like any other reading"
        if named := [f"{row['component']} = {row['value']:g} in {row['where']}" for row in self.rows()]:
            yield f"Suspect readings, far from every level: {listed(named, FEW, '; ')}. {effect}."
