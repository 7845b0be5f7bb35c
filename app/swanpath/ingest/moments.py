"""Whole columns of times at once: typed, in ISO 8601, or as a spreadsheet's serial dates."""

import polars as pl

from swanpath.domain.journey import DAY

_SERIAL_DAY_OF_1970 = 25_569
_SERIAL_DAYS = (36_526, 55_000)

_ISO = (
    r"^(?<clock>(?:19[7-9]|2[01]\d)\d-\d\d-\d\d[T ](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d)"
    r"(?:\.(?<fraction>\d{1,6})\d*)?"
    r"(?<zone>Z| UTC| ?(?<sign>[+-])(?<hours>0\d|1[0-4]):?(?<minutes>[0-5]\d))?$"
).replace(r"\d", "[0-9]")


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
    parts = texts.str.extract_groups(_ISO).struct.unnest()
    clock = parts["clock"].str.replace("T", " ", literal=True)
    local = clock.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False, cache=False)
    minutes = pl.col("hours").cast(pl.Int64) * 60 + pl.col("minutes").cast(pl.Int64)
    ahead = pl.when(pl.col("sign") == "-").then(-minutes).otherwise(minutes).fill_null(0)
    micros = local.dt.epoch("us") - parts.select(ahead).to_series() * 60_000_000
    if zone != "UTC" and parts["zone"].has_nulls():
        micros = micros.zip_with(parts["zone"].is_not_null(), _placed(local, zone).dt.epoch("us"))
    return _seconds(micros + parts["fraction"].str.pad_end(6, "0").cast(pl.Int64).fill_null(0))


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
