"""Times as a file spells them: numbers, numbers with a unit, or dates."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from fasteeinfer.io.tables.names import fold, is_missing
from fasteeinfer.io.tables.sheet import Field, Sheet, is_number, parse_number
from fasteeinfer.utils.formatting import shortened
from fasteeinfer.utils.logspace import Floats

NUMBER = r"(?P<number>\d+(?:[.,]\d+)?)"
WORDED_NUMBER = re.compile(r"([^\W\d]*\.?)[\s_]*(-?\d+(?:[.,]\d+)?)\s*([^\W\d]*\.?)")
CLOCK = re.compile(r"(?:(\d+)\.)?(\d+:\d\d)(:\d\d(?:\.\d+)?)?")  # days, hours and minutes, seconds
has_two_units = re.compile(r"\d+ ?(d|h|min)( \d+ ?(h|min|s))+").fullmatch
is_date = re.compile(r"\d+[-/. ](\d+[-/.]\d+|[A-Z][a-z]{2}\b).*").fullmatch
UNITS = r"(?P<unit>s|secs?|m|mins?|minutes?|h|hrs?|hours?|[hd]pi|d|days?|w|wks?|weeks?)"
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
            if any(other.search(rest, rest.rfind("/") + 1) for other in TIMES_IN_NAMES[:2]):
                return None
            number = float(match["sign"] + match["number"].replace(",", "."))
            return NamedTime(number, match["word"], match["unit"] or "", rest, pattern != TIMES_IN_NAMES[-1])
    return None


def states_time(text: str) -> bool:
    """Whether this name can only be a time's, as "day3" and not "T3"."""
    return (time := time_in_name(text)) is not None and time.certain


def read_times(sheet: Sheet, field: Field) -> tuple[Floats, bool]:
    """Each row's time, and whether they were dates, whose zero is arbitrary."""
    times, dated = (
        _from_text(sheet, field) if field.holds_text or sheet.settings.date_format else (field.cells, False)
    )
    if (bad := ~np.isfinite(times)).any():
        texts = field.at(bad).texts
        if is_missing(texts[0]):
            raise sheet.error(
                f'{field} is missing; fill it in, or drop = {{ "{field}" = "{texts[0]}" }}', bad
            )
        line = ", ".join(f'"{shortened(text)}" = ...' for text in texts[:4])
        raise sheet.error(
            f"{field} {shortened(texts[0])!r} is not a time; "
            f"set [data] times = {{ {line} }} with the values, or a [data] date_format",
            bad,
        )
    return times.astype(float), dated


def _from_text(sheet: Sheet, field: Field) -> tuple[Floats, bool]:
    settings = sheet.settings
    unit = pd.Timedelta(1, settings.time_unit)
    stated = {fold(text): time for text, time in settings.times.items()}
    texts = [text for text in field.texts if fold(text) not in stated]
    if not settings.date_format and (spans := _spans(texts, field.decimal, unit)) is not None:
        if texts and not is_number(texts[-1]):
            scale = f" {settings.time_unit} (see [data] time_unit)" if ":" in texts[-1] else ""
            sheet.note(f"times such as {texts[-1]!r} were read as {spans[-1]:g}{scale}")
        read = dict(zip(texts, spans, strict=True))
        return field.map(lambda text: read.get(text, stated.get(fold(text))), float), False
    dates, *others = _date_readings(field.texts, settings.date_format)
    if others and (unclear := (dates != others[0])[field.codes]).any():
        raise sheet.error(
            f"{field.strings[unclear][0]!r} could be day first or month first; "
            'set [data] date_format, as "%d/%m/%Y"',
            unclear,
        )
    sheet.note(f"dates were read as {settings.time_unit} since each trajectory's first sample")
    return np.asarray((dates - dates.min()) / unit)[field.codes], True


def _spans(texts: list[str], decimal: str | None, unit: pd.Timedelta) -> Floats | None:
    """Times that are not dates; NaN for each that is unlike the rest."""
    numbers = np.array([parse_number(text, decimal) for text in texts], float)
    if not texts or (np.nan_to_num(numbers) != 0).any():  # a bare 0 suits any unit
        return numbers
    if any(map(CLOCK.fullmatch, texts)):
        return np.where(numbers == 0, 0, _clock_times(texts) / unit)
    if any(map(has_two_units, texts)):
        return np.asarray(pd.to_timedelta(texts, errors="coerce") / unit)
    if any(map(is_date, texts)):
        return None
    named = [time_in_name(text) or _worded(text) for text in texts]
    numbers = np.array([time.number if time else np.nan for time in named])
    if all(re.search(r"[^\W\d]-\d", text) for text in texts):  # in "day-0, day-1" that is a hyphen
        numbers = np.abs(numbers)
    words = {(fold(time.word), fold(time.unit).removesuffix("s")) for time in named if time and time.number}
    if len(words) > 1:  # such as minutes and then hours
        spans = [f"{time.number} {time.unit or time.word}" if time else "" for time in named]
        return np.where(numbers == 0, 0, pd.to_timedelta(spans, errors="coerce") / unit)
    return numbers if any(named) else None


def _clock_times(texts: list[str]) -> pd.TimedeltaIndex:
    """The clock 20:00 is 20 hours, unless times rise only if it is 20 minutes, as when 1:00:00 follows it."""
    clocks = [CLOCK.fullmatch(text) for text in texts]
    spelt = [f"{clock[1] or 0} days {clock[2]}{clock[3] or ':00'}" if clock else "" for clock in clocks]
    spans = pd.to_timedelta(spelt, errors="coerce")
    as_minutes = spans / np.where([text.count(":") == 1 for text in texts], 60, 1)
    return as_minutes if as_minutes.is_monotonic_increasing and not spans.is_monotonic_increasing else spans


def _worded(text: str) -> NamedTime | None:
    match = WORDED_NUMBER.fullmatch(text)
    return NamedTime(float(match[2].replace(",", ".")), match[1], match[3]) if match else None


def _date_readings(texts: list[str], date_format: str | None) -> list[pd.DatetimeIndex]:
    """The ways of reading these dates that leave none unread, or else the one that leaves the fewest."""
    formats = [date_format or "ISO8601"]
    if not date_format and not re.match(r"\d{4}-", texts[0]):
        with warnings.catch_warnings(action="ignore"):  # that a date does not suit the order being tried
            orders = False, not re.match(r"\d{4}", texts[0])
            guesses = [pd.tseries.api.guess_datetime_format(texts[0], dayfirst=order) for order in orders]
        short_years = [f"%{a}{mark}%{b}{mark}%y" for a, b in ("md", "dm") for mark in "/.-"] + ["%d-%b-%y"]
        formats += list(filter(None, guesses)) or short_years
    try:
        readings = [pd.to_datetime(texts, format=pattern, errors="coerce", utc=True) for pattern in formats]
    except (ValueError, re.error):  # the pattern itself is faulty, so it reads nothing
        readings = [pd.DatetimeIndex([None] * len(texts))]
    return [dates for dates in readings if not dates.hasnans] or [min(readings, key=lambda d: d.isna().sum())]
