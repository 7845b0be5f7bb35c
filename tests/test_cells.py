"""Numbers, times and paths, as single values."""

from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swanpath.ingest.moments import from_iso
from swanpath.ingest.parsing import (
    is_quantity,
    number_readings,
    parse_moment,
    parse_number,
    parse_path,
)


def never():
    raise AssertionError("the value is not ambiguous")


def test_numbers_that_have_one_reading():
    for value, spellings in {
        1234.5: [
            "1234,5",
            "1,234.50",
            "1.234,50",
            "1 234,50",
            "1\u202f234,5",
            "1'234.50",
            "1,2345E3",
        ],
        1200: ["$1,200.00", "1.200,00 €", "EUR 1200", "R$ 1.200,00", "1 200 kr", "1 200"],
        100: ["100 THB", "IDR 100", "100,00 BGN", "GEL100", "100 RUB"],
        1234567: ["1,234,567", "1.234.567", "12,34,567"],
        0.125: ["0,125", "0.125", ".125", "$0.125"],
        -5: ["-5", "(5)", "-$5", "$-5", "\u22125,00", "5.00-", "5,00- EUR"],
    }.items():
        for text in spellings:
            assert parse_number(text, never) == value, text


def test_numbers_that_have_two_readings_or_none():
    assert number_readings("1,234") == {"point": 1234, "comma": 1.234}
    assert number_readings("€1.234") == {"point": 1.234, "comma": 1234}
    for text in [
        "12%",
        "1.2k",
        "5 MIO",
        "1,2,3",
        "1.23.4",
        "12 34",
        "1-2",
        "12.-",
        "(5",
        "",
        "$",
        "1,234.5.6",
    ]:
        assert number_readings(text) == {}, text


def test_times_that_have_one_reading():
    for text in [
        "2025-03-13T21:05:00Z",
        "2025-03-13 21:05",
        "2025/3/13 21:05:00.000",
        "2025-03-13 21:05:00.000000 UTC",
        "2025-03-13T23:05:00+02:00",
        "2025-03-13 16:05:00-05",
        "2025-03-14 02:35:00 +0530",
        "2025-03-13 22:05:00 Europe/Berlin",
        "20250313T210500Z",
        "20250313210500",
        "13 Mar 2025 21:05",
        "13-Mar-25 21:05",
        "March 13, 2025, 9:05 PM",
        "Thu, 13 Mar 2025 21:05:00 GMT",
    ]:
        assert parse_moment(text, never, UTC) == datetime(2025, 3, 13, 21, 5, tzinfo=UTC), text
    assert parse_moment("03/03/2025 12:10 AM", never, UTC) == datetime(
        2025, 3, 3, 0, 10, tzinfo=UTC
    )


@given(
    st.lists(
        st.datetimes(datetime.fromisoformat("1971-01-01"), datetime.fromisoformat("2036-01-01")),
        min_size=1,
    ),
    st.sampled_from(["", "Z", " UTC", "+05:30", " -0800"]),
    st.sampled_from(["UTC", "Europe/Berlin", "America/Chicago"]),
)
def test_a_column_of_times_is_read_to_the_bit_as_each_time_is(clocks, offset, zone):
    changes = ["2025-03-30 02:30:00", "2025-10-26T02:30:00.123456789", "2025-02-30 00:00:00"]
    texts = [f"{clock}{offset}" for clock in [*clocks, *changes]]
    for text, seconds in zip(texts, from_iso(pl.Series(texts), zone), strict=True):
        expected = None
        with suppress(ValueError):
            expected = parse_moment(text, never, ZoneInfo(zone)).timestamp()
        assert seconds == expected, text


def test_the_order_of_a_date_is_asked_for():
    assert parse_moment("02.03.25", lambda: "day-first", UTC).month == 3
    assert parse_moment("2/3/2025", lambda: "month-first", UTC).month == 2


def test_times_that_are_refused():
    for text, cause in [
        ("2025-02-30", "no such date"),
        ("2025-03-13 25:00", "no such date"),
        ("2025-03-13 13:00 PM", "no such date"),
        ("2025-03-13 09:00 CST", "offset"),
        ("2025-03-30 02:30", "skipped"),
        ("2025-03-131", "not a time"),
        ("2025-03-13 9", "not a time"),
        ("09:30", "not a time"),
        ("yesterday", "not a time"),
    ]:
        with pytest.raises(ValueError, match=cause):
            parse_moment(text, never, ZoneInfo("Europe/Berlin"))


def test_paths():
    for text in [
        "A > B > B",
        "A>B>B",
        "A->B × 2",
        "A → B×2",
        "A > B x 2",
        "A > B (x2)",
        '["A","B × 2"]',
        "['A', 'B', 'B']",
    ]:
        assert parse_path(text, None) == ["A", "B", "B"], text
    assert parse_path('["A > B", "007"]', None) == ["A > B", "007"]
    assert parse_path("A|B", "|") == ["A", "B"]
    for name in ["Banner 300 x 250", "Banner 300×250", "[UK] Brand", "Xbox 360", "Max 3", "Age>30"]:
        assert parse_path(f"{name} > NA", None) == [name, "NA"]
    for text in ["A > > B", "A >", "A × 999999999", "A × 0", '["A"', '[["A"]]', '["A\\u0000"]']:
        with pytest.raises(ValueError, match=r"empty|more than|zero|JSON|NUL"):
            parse_path(text, None)


@given(st.text("0123456789 .,:/-+TZ×>[]\"'()$eAPMar", max_size=30))
def test_any_text_gives_a_value_or_a_reason(text):
    with suppress(ValueError):
        assert parse_moment(text, lambda: "day-first", UTC).tzinfo is not None
    with suppress(ValueError):
        assert all(parse_path(text, None))
    assert all(isinstance(value, float) for value in number_readings(text).values())


def test_a_label_that_looks_like_a_currency_code_is_no_quantity():
    texts = ["12.5", "USD 10", "$5", "TOP 10", "AMD 64", "5 KGS"]
    assert [is_quantity(text) for text in texts] == [True] * 3 + [False] * 3
