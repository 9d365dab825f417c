"""A column of times as epoch milliseconds."""

import numpy as np
import polars as pl

from radiofix.signals.arrays import Float64s, Int64s
from radiofix.signals.scans import NO_TIME
from radiofix.signals.wire import YEAR_2000_MS, to_epoch_ms
from radiofix.tables.cells import ROUNDED_BY_SPREADSHEET, filled, numbers, trimmed
from radiofix.tables.headers import plain, symbol, unit
from radiofix.tables.sheet import Column, Say

_YEAR_2100_MS = 4_102_444_800_000
_UNIT_MS = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
_SPREADSHEET_1970 = 25_569
_SCAN_GAPS_S = (0.01, 60.0)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE = r"(?<a>\d{1,4}|[a-z]{3,9})[-/. ]+(?<b>\d{1,2}|[a-z]{3,9})[-/., ]+(?<c>\d{1,4})"
_CLOCK = (
    r"(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?\s*(?<half>am|pm)?"
    r"\s*(?<zone>[a-z]{1,5})?\s*(?:(?<sign>[+-])(?<zone_hour>\d\d?):?(?<zone_minute>\d\d)?)?"
)
_COMPACT = r"^20\d\d[01]\d{9}$"  # 20260314093000, which as an epoch would be centuries away
_ISO_FORMS = [f"%Y-%m-%d{between}%H:%M:%S%.f{zone}" for between in "T " for zone in ("%#z", "")]
# Other programs' default forms, and how each is brought to "date clock zone".
_REWRITES = {
    r"^1899-12-3\d ": "",  # a spreadsheet holds a time of day as a moment on its day zero
    r"^(\d{4})(\d\d)(\d\d)[t_-]?(\d\d)(\d\d)(\d\d)": "$1-$2-$3 $4:$5:$6",
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]?\s+": "",
    r"\s*(\(.*\)|\[.*\])$": "",  # a zone's name after its offset, from JavaScript and Java
    r"^([a-z]{3}) +(\d\d?) (\d\d?:.*) (\d{4})$": "$1 $2 $4 $3",  # the year last, from Java and `date`
    r"(\d{4})(?:\sat\s|:)(\d\d?:\d\d)": "$1 $2",  # from Apple's systems, and web servers
    r"([+-]\d{4}) [a-z]+$": "$1",  # from Go
}
# Hours ahead of UTC. Abbreviations with several meanings, such as CST and IST, are not among them.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"msk": 3, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_ZONES |= {"edt": -4, "est": -5, "cdt": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8, "brt": -3}
_ADVICE = "Write times as 2026-01-31T09:30:00.250Z, or as epoch seconds or milliseconds."


def times_ms(column: Column, dates: Column | None, say: Say) -> Int64s:
    """NO_TIME for an empty cell. A time with no zone is UTC. `dates` completes times of day."""
    values = column.values
    if values.dtype == pl.Duration:
        read = values.dt.total_milliseconds().cast(pl.Float64).to_numpy()
    elif values.dtype in (pl.Datetime, pl.Date) and not (values.dt.year() < 1900).any():
        read = values.dt.epoch("ms").cast(pl.Float64).to_numpy()
    elif values.dtype.is_numeric() and not values.head(1).cast(pl.String).str.contains(_COMPACT).any():
        read = _from_numbers(column, say)
    elif (moments := _as_iso(column)) is not None:
        read = moments.dt.epoch("ms").cast(pl.Float64).to_numpy()
    else:
        text = filled(trimmed(column))
        column.refuse(
            text.str.contains(ROUNDED_BY_SPREADSHEET),
            "a time that a spreadsheet has rounded. Format the column as a whole number and save it again.",
        )
        written = text.str.contains(
            rf"^.+[:/-]|[a-zA-Z]{{3}}|^\d{{8}}[T_]|^\d\d?\.\d\d?\.|{_COMPACT}"
        ).fill_null(False)
        counted = Column(column.sheet, text.set(written, None), column.rows)
        read = _from_numbers(counted, say)
        if written.any():
            read = np.where(written, _from_text(column, text.set(~written, None), dates, say), read)

    if (read >= YEAR_2000_MS).any():
        absurd = (read < YEAR_2000_MS) | (read > _YEAR_2100_MS)
        if absurd.any():
            say(f"{np.count_nonzero(absurd):,} times before 2000 or after 2100 count as no time")
        read = np.where(absurd, np.nan, read)
    return np.where(read >= 0, np.rint(read), NO_TIME).astype(np.int64)


def _as_iso(column: Column) -> pl.Series | None:
    """A column that a program wrote, all in one form, is read several times faster than any other."""
    text = trimmed(column)
    for form in _ISO_FORMS:
        if text.head(1).str.to_datetime(form, strict=False).dt.year().ge(1900).any():
            moments = text.str.to_datetime(form, strict=False, cache=False)
            return moments if moments.null_count() == text.null_count() else None
    return None


def _from_numbers(column: Column, say: Say) -> Float64s:
    given = numbers(column)
    given = np.where(np.abs(given) < 1e30, given, np.nan)
    # Epoch nanoseconds and microseconds, like seconds and milliseconds, differ in size a thousandfold.
    epoch_ms = to_epoch_ms(given / np.select([given > 1e17, given > 1e14], [1e6, 1e3], 1.0))
    dated = (epoch_ms >= YEAR_2000_MS) & (epoch_ms <= _YEAR_2100_MS)
    header = column.values.name
    if dated.any() or np.isnan(given).all():
        return epoch_ms
    # A spreadsheet counts days from 1899-12-30. They need over six decimals, unlike a clock's seconds.
    days_ms = (given - _SPREADSHEET_1970) * 86_400_000
    in_range = np.nanmin(days_ms) >= YEAR_2000_MS and np.nanmax(days_ms) <= _YEAR_2100_MS
    if in_range and not unit(header) and (np.abs(given - given.round(6)) > 1e-9).any():
        say(f"{header!r} is read as a spreadsheet's days")
        return days_ms
    if scale := _UNIT_MS.get(unit(header)) or _UNIT_MS.get(symbol(plain(header))):
        return given * scale
    gaps = np.diff(np.unique(given[~np.isnan(given)]))
    like_seconds = not len(gaps) or _SCAN_GAPS_S[0] <= np.median(gaps) <= _SCAN_GAPS_S[1]
    if (epoch_ms > _YEAR_2100_MS).any() or not like_seconds:
        column.refuse(
            pl.Series(~np.isnan(given)),
            f"which is no epoch time, so its unit is unknown. Name the column time_s or time_ms. {_ADVICE}",
        )
    say(f"{header!r} is no epoch time: read as seconds from a start (if milliseconds, name it time_ms)")
    return given * 1000


def _from_text(column: Column, text: pl.Series, dates: Column | None, say: Say) -> Float64s:
    text = text.str.to_lowercase()
    for form, rewritten in _REWRITES.items():
        text = text.str.replace(form, rewritten)
    parts = text.str.extract_groups(rf"^(?:{_DATE})?[t_, ]*(?:{_CLOCK})?$").struct.unnest()
    unread = text.is_not_null() & parts["a"].is_null() & parts["hour"].is_null()
    column.refuse(unread, f"which is not a time. {_ADVICE}")

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_null(0)

    on_dial = number("hour") % 12 + 12 * (pl.col("half") == "pm")
    hour = pl.when(pl.col("half").is_null()).then(number("hour")).otherwise(on_dial)
    zone = (number("zone_hour") * 60 + number("zone_minute")) * pl.when(sign="-").then(-1).otherwise(1)
    named = pl.col("zone").replace_strict(_ZONES, default=0, return_dtype=pl.Float64)
    zone = pl.when(pl.col("sign").is_null()).then(60 * named).otherwise(zone)
    if unknown := set(parts.filter(pl.col("sign").is_null())["zone"].drop_nulls()) - _ZONES.keys():
        say(
            f"the time zone {min(unknown).upper()} is not one offset everywhere, so its times are read as UTC"
        )
    clock = parts.select(
        ms=((hour * 60 + number("minute") - zone) * 60 + number("second")) * 1000,
        wrong=(number("hour") > 24) | (number("minute") > 59) | (number("second") >= 61),
    )
    column.refuse(clock["wrong"], f"which is not a time. {_ADVICE}")

    of_day = clock["ms"].set(text.is_null(), None)
    if dates is not None and parts["a"].is_null().all():
        if (days := trimmed(dates)).str.contains(r"^[3-7]\d{4}(\.0+)?$").all() and days.count():
            return (days.cast(pl.Float64).to_numpy() - _SPREADSHEET_1970) * 86_400_000 + of_day.to_numpy()
        day = filled(days).str.to_lowercase().str.extract_groups(f"^{_DATE}").struct.unnest()
        dates.refuse(day["a"].is_null() & text.is_not_null(), f"which is not a date. {_ADVICE}")
        return (_days_ms(dates, day) + of_day).to_numpy()
    if parts["a"].is_null().all():
        return of_day.to_numpy()
    column.refuse(text.is_not_null() & parts["a"].is_null(), "which has no date, though other rows do.")
    return (_days_ms(column, parts) + clock["ms"]).to_numpy()


def _days_ms(column: Column, parts: pl.DataFrame) -> pl.Series:
    """The whole column decides between day first and month first."""
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    year_first, named_a, named_b = a.str.contains(r"^\d{4}"), a >= "a", b >= "a"

    def read(day_first: bool) -> pl.Series:
        month_second = year_first | named_b | (~named_a & day_first)
        year = pl.when(year_first).then(a).otherwise(c.str.replace(r"^(\d\d)$", "20$1"))
        month = pl.when(month_second).then(b).otherwise(a).str.head(3)
        month = month.replace(_MONTHS, [str(number) for number in range(1, 13)])
        day = pl.when(year_first).then(c).when(month_second).then(a).otherwise(b)
        date = pl.concat_str(year, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False)
        return parts.select(date.dt.epoch("ms").cast(pl.Float64)).to_series()

    day_first, month_first = read(True), read(False)
    dotted = trimmed(column).str.contains(r"^\d\d?\.\d\d?\.").any()  # only day-first countries write dots
    if day_first.null_count() == month_first.null_count() and not dotted:
        column.refuse(day_first != month_first, f"where the day could be first or second. {_ADVICE}")
    chosen = day_first if dotted or day_first.null_count() <= month_first.null_count() else month_first
    column.refuse(chosen.is_null() & parts["a"].is_not_null(), f"which is not a date. {_ADVICE}")
    return chosen
