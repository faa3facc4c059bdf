"""Putting samples in order by time stamps: numbers, dates, or times of day."""

from collections.abc import Callable

import numpy as np
import pandas as pd

_NUMERIC_DATE = r"(?<![\d:])(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?!\d)[,T ]*(.*)"
_YEAR_FIRST = r"\d{4}[./-]"
_MAYBE_YEAR_FIRST = r"\d\d[./-]\d\d?[./-]\d\d(?!\d)"
_TIME_OF_DAY = r"\d{1,2}:\d\d(:\d\d)?([.,]\d+)?( ?[AaPp][Mm])?"


def time_ranks(
    stamps: pd.Series,
    series: np.ndarray,
    place: Callable[[int], str],
    time_format: str | None = None,
    decimal: str = ".",
) -> np.ndarray:
    """Each sample's position in its series; samples with equal stamps share one: (samples,).

    Args:
        stamps: (samples,) numbers, dates, durations, or text that spells them.
        series: (samples,) the series that each sample belongs to.
        place: says where in the file a sample is, for messages.
    """
    codes, distinct = pd.factorize(stamps, use_na_sentinel=False)
    values = pd.Series(distinct)
    readings = [values]
    if values.dtype.kind not in "iufmM":
        values = values.astype(object).fillna("").astype(str).str.strip()
        readings = _readings(values, time_format, decimal)
    complete = [reading for reading in readings if reading.notna().all()]
    if not complete:
        worst = max(reading.isna().argmax() for reading in readings)
        hint = f"in the format {time_format}" if time_format else "(--time-format can describe it)"
        raise ValueError(
            f"{place(int((codes == worst).argmax()))}: cannot read the time "
            f"{str(values[worst])!r:.60} {hint}"
        )
    ranks = [_ranks(reading, codes, series) for reading in complete]
    if len(ranks) > 1 and (differ := ranks[0] != ranks[1]).any():
        raise ValueError(
            f"{place(int(differ.argmax()))}: the date {values[codes[differ.argmax()]]!r} may have "
            "the day or the month first, and the order of the samples depends on which: "
            "give --time-format, such as '%d/%m/%Y' or '%m/%d/%Y'"
        )
    if complete[0].dtype.kind == "M" and values.dtype.kind == "O" and not time_format:
        _check_midnight(values, complete[0], codes, series)
        _check_year_last(values, ranks[0], codes, series)
    return ranks[0]


def _ranks(reading: pd.Series, codes: np.ndarray, series: np.ndarray) -> np.ndarray:
    # Ranking the distinct values first keeps nanosecond counts exact.
    order = pd.Series(pd.factorize(reading, sort=True)[0][codes])
    return order.groupby(series).rank(method="dense").to_numpy(dtype=np.int64) - 1


def _readings(text: pd.Series, time_format: str | None, decimal: str) -> list[pd.Series]:
    """Every way to read the stamps, each with NaN or NaT where it fails."""
    if time_format:
        return [_dates(text, time_format)]
    numbers = pd.to_numeric(text.str.replace(decimal, "."), errors="coerce")
    if numbers.notna().mean() >= 0.5:
        return [numbers]
    if text.str.match(r"-?\d+ days? |\d+(\.\d+)? ?(ms|s|min|h)$").any():
        return [pd.to_timedelta(text, errors="coerce")]
    text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if not text.str.match(_YEAR_FIRST).all():
        parts = text.str.extract(_NUMERIC_DATE)
        if parts[0].notna().any():
            return _day_or_month_first(parts)
    dates = _dates(text, "ISO8601")
    return [dates if dates.notna().any() and dates.notna().all() else _dates(text, "mixed")]


def _day_or_month_first(parts: pd.DataFrame) -> list[pd.Series]:
    year = "%Y" if parts[2].str.len().max() == 4 else "%y"
    return _numeric_dates(parts, [f"%d/%m/{year}", f"%m/%d/{year}"])


def _numeric_dates(parts: pd.DataFrame, formats: list[str]) -> list[pd.Series]:
    """The groups of _NUMERIC_DATE, with the day read in each format."""
    day = parts[0] + "/" + parts[1] + "/" + parts[2]
    clock = _dates("2000-01-01 " + parts[3], "mixed") - pd.Timestamp("2000-01-01", tz="UTC")
    return [_dates(day, day_format) + clock for day_format in formats]


def _dates(text: pd.Series, time_format: str) -> pd.Series:
    return pd.to_datetime(text, format=time_format, errors="coerce", utc=True)


def _check_midnight(
    text: pd.Series, dates: pd.Series, codes: np.ndarray, series: np.ndarray
) -> None:
    """Refuse times of day with a gap of over 12 hours, as 23:59 then 00:00 would sort wrongly."""
    if not text.str.fullmatch(_TIME_OF_DAY).all():
        return
    seconds = (dates - dates.min()).dt.total_seconds().to_numpy()[codes]
    order = np.lexsort((seconds, series))
    if ((np.diff(seconds[order]) > 12 * 3600) & (np.diff(series[order]) == 0)).any():
        raise ValueError(
            "the times have no date and seem to cross midnight: "
            "add the date, or give --time none to keep the file's order"
        )


def _check_year_last(
    text: pd.Series, ranks: np.ndarray, codes: np.ndarray, series: np.ndarray
) -> None:
    """Refuse to reorder rows that are in order if 24-03-31 has its year first."""

    def in_order(positions: np.ndarray) -> bool:
        return not (pd.Series(positions).groupby(series).diff() < 0).any()

    if not text.str.match(_MAYBE_YEAR_FIRST).all() or in_order(ranks):
        return
    (dates,) = _numeric_dates(text.str.extract(_NUMERIC_DATE), ["%y/%m/%d"])
    if dates.notna().all() and in_order(_ranks(dates, codes, series)):
        raise ValueError(
            f"the date {text[0]!r} may have the year first or last, and the order of the samples "
            "depends on which: give --time-format, such as '%y-%m-%d' or '%d-%m-%y'"
        )
