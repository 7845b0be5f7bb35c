"""Whole columns of times at once: typed, in ISO 8601, or as a spreadsheet's serial dates."""

import polars as pl

from swanpath.domain.journey import DAY

_SERIAL_DAY_OF_1970 = 25_569
_SERIAL_DAYS = (36_526, 55_000)

_ZONE = r"Z| UTC| ?(?<sign>[+-])(?<hours>0[0-9]|1[0-4]):?(?<minutes>[0-5][0-9])"
_ISO = (
    r"^(19[7-9]|2[01]\d)\d-\d\d-\d\d[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d" rf"(\.\d+)?({_ZONE})?$"
).replace(r"\d", "[0-9]")
_CLOCK_ENDS = len("2025-03-01 09:30:00")


def numbers_in(texts: pl.Series) -> pl.Series:
    """Null for the other texts. A serial date may have a decimal comma."""
    numbers = texts.cast(pl.Float64, strict=False).fill_nan(None)
    if numbers.null_count() > texts.null_count() and texts.str.contains(",", literal=True).any():
        pointed = texts.str.replace(r"^(\d{5}),(\d+)$", "${1}.${2}")
        return pointed.cast(pl.Float64, strict=False).fill_nan(None)
    return numbers


def are_serial_days(numbers: pl.Series) -> bool:
    return numbers.is_between(*_SERIAL_DAYS).all()


def serial_days_as_text(days: pl.Series) -> pl.Series:
    """A whole number is a date with no clock."""
    seconds = ((days - _SERIAL_DAY_OF_1970) * DAY).round().clip(-DAY, 1e10)
    clocks = (seconds * 1e6).cast(pl.Int64).cast(pl.Datetime("us")).dt.to_string("%F %T")
    return clocks.str.head(10).zip_with((days == days.floor()).fill_null(False), clocks)


def from_iso(texts: pl.Series, zone: str) -> pl.Series:
    """Epoch seconds, to the bit as `parse_moment` gives them, since events' ids depend on them.
    Null for all that it must read or explain itself."""
    # Cutting the texts is several times quicker than capturing groups.
    texts = texts.set(~texts.str.contains(_ISO).fill_null(True), None)
    clock, rest = texts.str.head(_CLOCK_ENDS), texts.str.slice(_CLOCK_ENDS)
    local = clock.str.replace("T", " ", literal=True).str.to_datetime(
        "%Y-%m-%d %H:%M:%S", time_unit="us", strict=False, cache=False
    )
    zones, micros = rest.str.strip_chars_start(".0123456789"), local.dt.epoch("us")
    if len(named := zones.filter(zones != "").unique()):
        minutes = pl.col("hours").cast(pl.Int64) * 60 + pl.col("minutes").cast(pl.Int64)
        ahead = pl.when(pl.col("sign") == "-").then(-minutes).otherwise(minutes).fill_null(0)
        offsets = named.str.extract_groups(_ZONE).struct.unnest().select(ahead).to_series()
        micros -= zones.replace_strict(named, offsets * 60_000_000, default=0)
        rest = rest.str.strip_suffix(zones)
    if zone != "UTC" and (zones == "").any():
        micros = micros.zip_with((zones != "").fill_null(True), _placed(local, zone).dt.epoch("us"))
    return _seconds(micros + rest.str.slice(1, 6).str.pad_end(6, "0").cast(pl.Int64))


def from_typed(times: pl.Series, zone: str) -> pl.Series:
    """The same for a column of times. `zone` is that of those which have none."""
    if getattr(times.dtype, "time_zone", None) is None:
        times = _placed(times, zone)
    return _seconds(times.dt.epoch("us"))


def _placed(local: pl.Series, zone: str) -> pl.Series:
    try:
        return local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    except pl.exceptions.ComputeError:  # A zone that only Python knows.
        return local.clear(len(local))


def _seconds(micros: pl.Series) -> pl.Series:
    # Polars may multiply by the reciprocal, which rounds differently.
    return pl.Series(micros.cast(pl.Float64).to_numpy() / 1e6).fill_nan(None)
