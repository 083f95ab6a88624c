"""What every layer needs: errors, sums of logarithms, progress, resources and messages."""

# ruff: noqa: F401
from .annotations import (
    AnyDict,
    AnyMapping,
    Array,
    Bytes,
    Floats,
    Indices,
    Int32s,
    Int64s,
    Integers,
    Ints,
    Mask,
    Strings,
)
from .blocks import Alert, Block, Bullets, Picture, Section, TableBlock, as_text, bar, table, wrapped
from .budget import GRACE, SIDE_SHARE, Budget, OutOfTime, off_the_clock, working_time
from .errors import (
    ConvergenceWarning,
    DeclinedError,
    FitError,
    FitWarning,
    ImpossibleDataError,
    InputError,
    OutOfRangeError,
    TooLargeError,
    UnavailableError,
)
from .formatting import (
    FEW,
    LINE,
    MANY,
    SEVERAL,
    chance,
    counted,
    duration,
    frame_text,
    listed,
    printable,
    shortened,
    value_text,
)
from .logspace import (
    NOTABLE,
    OVERWHELMING,
    ROUNDING,
    descending,
    draw_indices,
    generator,
    log,
    log_sum,
    log_sum_by,
    shares,
)
from .progress import Tick, meter, part_of, silent
from .records import Filename, T, as_tables, from_tables, remembered
from .resources import (
    AT_ONCE,
    SCRATCH,
    SMALL_BYTES,
    aligned_zeros,
    available_memory,
    over_ranges,
    require_memory,
    thread_count,
)
from .validation import Table, as_list, one_of, require_among, suggestion, validate, whole_number
