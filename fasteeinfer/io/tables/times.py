"""Times as a file spells them: numbers, numbers with a unit, or dates."""

import re
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fasteeinfer.utils import Floats, shortened

from .names import fold, is_missing
from .sheet import Field, Sheet, is_number, parse_number

NUMBER = r"(?P<number>\d+(?:[.,]\d+)?)"
WORDED_NUMBER = re.compile(r"([^\W\d]*\.?)[\s_]*(-?\d+(?:[.,]\d+)?)\s*([^\W\d]*\.?)")
CLOCK = re.compile(r"(?:(\d+)\.)?(\d+:\d\d)(:\d\d(?:\.\d+)?)?")  # days, hours and minutes, seconds
has_two_units = re.compile(r"\d+ ?(d|h|min)( \d+ ?(h|min|s))+").fullmatch
is_date = re.compile(r"\d+[-/. ](\d+[-/.]\d+|[A-Z][a-z]{2}\b).*").fullmatch
is_compact_date = re.compile(r"(19|20)\d\d(0\d|1[0-2])[0-3]\d").fullmatch
FIRST_SERIAL = 10_000  # a spreadsheet counts days from 1900, so this is in 1927
UNITS = r"(?P<unit>s|secs?|m|mins?|minutes?|h|hrs?|hours?|[hd]p[if]|d|days?|w|wks?|weeks?)"
# Best first. The last could as well be a tumour, a donor or a sample's number.
TIMES_IN_NAMES = [
    re.compile(rf"(?i)(?<![a-z\d]){pattern}(?![a-z\d])")
    for pattern in (
        rf"(?P<word>time|tp|zt|day|week|wk|month|hour)[\s_.]?(?P<sign>-?){NUMBER}{UNITS}?",
        rf"(?P<word>t|^x|)(?P<sign>^-|){NUMBER}[\s_.]?{UNITS}",
        rf"(?P<word>[tdwh]_?|^x(?=\d+$))(?P<sign>-?){NUMBER}(?P<unit>)",
    )
]


class NamedTime(NamedTuple):
    number: float
    word: str = ""  # before the number
    unit: str = ""  # after it
    rest: str = ""  # the name without its time
    certain: bool = True


def time_in_name(text: str) -> NamedTime | None:
    """The one time that a sample's name states. For a date or a clock, `number` only tells names apart."""
    if CLOCK.fullmatch(text) or is_date(text) or has_two_units(text):
        return NamedTime(float(re.sub(r"\D", "", text)))
    if is_number(text):
        return NamedTime(parse_number(text, "," if "," in text else ".") or 0.0, certain=False)
    for pattern in TIMES_IN_NAMES:
        if match := pattern.search(text, text.rfind("/") + 1) or pattern.search(text):  # a file, then folders
            rest = f"{text[: match.start()].rstrip(' _-')} {text[match.end() :].lstrip(' _-')}".strip()
            certain = pattern != TIMES_IN_NAMES[-1]
            rivals = TIMES_IN_NAMES[:-1] if certain else TIMES_IN_NAMES
            if any(other.search(rest, rest.rfind("/") + 1) for other in rivals):
                return None
            number = float(match["sign"] + match["number"].replace(",", "."))
            return NamedTime(number, match["word"], match["unit"] or "", rest, certain)
    return None


def states_time(text: str) -> Any:
    """Whether this name can only be a time's, as "day3" and not "T3"."""
    return (time := time_in_name(text)) and time.certain


def suggests_time(text: str) -> Any:
    """As "day3" and "m1_d3" do. Alone, "D3" could be a donor or a well."""
    return (time := time_in_name(text)) and (time.certain or time.rest)


def read_times(sheet: Sheet) -> tuple[Floats, bool]:
    """Each row's time, or 0; and whether their zero is arbitrary, as that of dates is."""
    for field in sheet.role("time"):
        times, dated = _times(sheet, field)
        if dated:
            sheet.note(f"dates were read as {sheet.settings.time_unit} since each trajectory's first sample")
        sheet.refuse(~np.isfinite(times), partial(_no_time, field))
        return times, dated
    return np.zeros(len(sheet)), True


def _no_time(field: Field, row: int) -> str:
    text = shortened(field.strings[row])
    if is_missing(text):
        return f'{field} is missing; fill it in, or drop = {{ "{field}" = "{text}" }}'
    return (
        f'{field} {text!r} is not a time; set [data] times = {{ "{text}" = ... }} '
        "with the value of each such label, or a [data] date_format"
    )


def _times(sheet: Sheet, field: Field) -> tuple[Floats, bool]:
    settings = sheet.settings
    unit = pd.Timedelta(1, settings.time_unit)
    has_dates: Any = settings.date_format
    if not has_dates and _has_compact_dates(field):
        sheet.refuse(~field.map(is_compact_date), partial(_no_time, field))
        has_dates = True
    if not has_dates and "date" in fold(field.name) and all(field.numbers > FIRST_SERIAL):
        return (field.numbers * 86400).round() / unit.total_seconds(), True
    if not (has_dates or field.holds_text):
        return field.cells.astype(float), False
    stated = {fold(text): time for text, time in settings.times.items()}
    texts = [text for text in field.texts if fold(text) not in stated]
    if not has_dates and (spans := _spans(texts, field.decimal, unit)) is not None:
        if texts and not is_number(texts[-1]):
            scale = f" {settings.time_unit} (see [data] time_unit)" if ":" in texts[-1] else ""
            sheet.note(f"times such as {texts[-1]!r} were read as {spans[-1]:g}{scale}")
        read = dict(zip(texts, spans, strict=True))
        return field.map(lambda text: read.get(text, stated.get(fold(text))), float), False
    dates, *others = _date_readings(field.texts, settings.date_format)
    for other in others:
        sheet.refuse(
            (dates != other)[field.codes],
            lambda row: (
                f"{field.strings[row]!r} could be day first or month first; set [data] date_format, as "
                '"%d/%m/%Y"'
            ),
        )
    return np.asarray((dates - dates.min()) / unit)[field.codes], True


def _has_compact_dates(field: Field) -> bool:
    """Whether most cells are like 20240131. Any other is then refused, and not taken for a number."""
    in_range = field.at((field.numbers > 19e6) & (field.numbers < 21e6))
    return 2 * in_range.map(is_compact_date).sum() > len(field.cells)


def _spans(texts: list[str], decimal: str | None, unit: pd.Timedelta) -> Any:
    """Times that are not dates; NaN for each that is unlike the rest."""
    numbers = np.array([parse_number(text, decimal) for text in texts], float)
    if not texts or np.nan_to_num(numbers).any():  # a bare 0 suits any unit
        return numbers
    if any(map(is_date, texts)):
        return None
    named = [time_in_name(text) or _worded(text) for text in texts]
    spelt = [f"{time.number} {time.unit or time.word}" for time in named]
    if any(map(CLOCK.fullmatch, texts)):
        spelt = _clock_times(texts)
    elif any(map(has_two_units, texts)):
        spelt = texts
    else:
        numbers = np.array([time.number for time in named])
        if all(re.search(r"[^\W\d]-\d", text) for text in texts):  # in "day-0, day-1" that is a hyphen
            numbers = abs(numbers)
        # Several units, such as minutes and then hours, need converting.
        if len({fold(time.word + time.unit).removesuffix("s") for time in named if abs(time.number) > 0}) < 2:
            return None if np.isnan(numbers).all() else numbers
    return np.where(numbers == 0, 0, pd.to_timedelta(spelt, errors="coerce") / unit)


def _clock_times(texts: list[str]) -> Any:
    """The clock 20:00 is 20 hours, unless times rise only if it is 20 minutes, as when 1:00:00 follows it."""
    clocks = map(CLOCK.fullmatch, texts)
    spelt = [f"{clock[1] or 0} days {clock[2]}{clock[3] or ':00'}" if clock else "" for clock in clocks]
    spans = pd.to_timedelta(spelt, errors="coerce")
    as_minutes = spans / np.where([text.count(":") == 1 for text in texts], 60, 1)
    return as_minutes if as_minutes.is_monotonic_increasing > spans.is_monotonic_increasing else spans


def _worded(text: str) -> NamedTime:
    match = WORDED_NUMBER.fullmatch(text)
    return NamedTime(float(match[2].replace(",", ".")), match[1], match[3]) if match else NamedTime(np.nan)


def _date_readings(texts: list[str], date_format: str | None) -> list[pd.DatetimeIndex]:
    """The ways of reading these dates that leave none unread, or else the one that leaves the fewest."""
    formats = [date_format or "ISO8601"]
    if not date_format:
        with warnings.catch_warnings(action="ignore"):  # that a date does not suit the order being tried
            orders = False, not re.match(r"\d{4}", texts[0])
            guesses = [pd.tseries.api.guess_datetime_format(texts[0], order) for order in orders]
        short_years = [f"%{a}{mark}%{b}{mark}%y" for a, b in ("md", "dm") for mark in "/.-"]
        formats += list(filter(None, guesses)) or [*short_years, "%d-%b-%y"]
    try:
        readings = [pd.to_datetime(texts, format=pattern, errors="coerce", utc=True) for pattern in formats]
    except (ValueError, re.error):  # the pattern itself is faulty, so it reads nothing
        readings = [pd.DatetimeIndex([None] * len(texts))]
    return [dates for dates in readings if not dates.hasnans] or [min(readings, key=lambda d: d.isna().sum())]
