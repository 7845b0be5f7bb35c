"""Whatever a file or a path holds, the result is data or a refusal, and never a crash.

The profile in conftest.py fixes the seed. FUZZ_EXAMPLES=2000 makes a longer search.
"""

import csv
import io
import json
import os
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.ingest.parsing import parse_path
from tests.support.files import as_bytes, read
from tests.test_file_forms import FORMS

searching = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 60)))

TABLES = [
    {"user_id": "u", "time": "2025-03-13T08:00:00Z", "type": "touch", "channel": "A", "cost": "1"},
    {"user_id": "u", "time": "1740000000", "type": "conversion", "value": "5", "order_id": "o"},
    {"journey_id": "j", "channel": "A", "time": "2025-03-13", "converted": "1", "device": "tv"},
    {"path": "A > B", "conversions": "2", "non_conversions": "7", "value": "10"},
    {"id": "j", "touchpoints": [{"channel": "A"}], "converted": True, "count": 2, "context": {}},
]
AWKWARD = [
    *(
        "",
        " ",
        "NA",
        "null",
        "true",
        "-1",
        "0",
        "1e400",
        "-1e-400",
        "NaN",
        "inf",
        "1,234",
        "9" * 40,
    ),
    *("0000-00-00", "9999-12-31T23:59:59-23:59", "0001-01-01", "31/02/2025", "01/02/03", "25:61"),
    *('"', "\0", "a\nb", "\ufeff", "[", '["A"]', "{}", "A > > B", "A × 2001", "x" * 600),
]
texts = st.sampled_from(AWKWARD) | st.text(max_size=8)
values = st.recursive(
    texts | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["channel", "time", "features", ""]), inner, max_size=2)
    ),
    max_leaves=4,
)
channels = st.lists(
    st.text("abcé 日_-/", min_size=1, max_size=6).map(lambda s: f"c{s}c"), min_size=1
)


def assert_read_or_refused(data):
    with suppress(InvalidInput):
        result = read(data)
        assert 0 <= result.conversions <= result.journeys
        assert all(row.reason for row in result.rejected)
        json.loads(result.model_dump_json())


@st.composite
def damaged_files(draw):
    data = bytearray(as_bytes(FORMS[draw(st.sampled_from(sorted(FORMS)))]))
    for _ in range(draw(st.integers(1, 3))):
        start = len(data) * draw(st.integers(0, 999)) // 1000
        new = draw(st.binary(min_size=1, max_size=3) | texts.map(str.encode))
        data[start : start + draw(st.sampled_from([len(new), len(new), 0, len(data)]))] = new
    return bytes(data)


@st.composite
def odd_records(draw, cells):
    good = draw(st.sampled_from(TABLES))
    changes = st.dictionaries(st.sampled_from(list(good)), cells, max_size=2)
    return [good | change for change in draw(st.lists(changes, min_size=1, max_size=4))]


@searching
@given(damaged_files())
def test_a_damaged_file_of_any_format(data):
    assert_read_or_refused(data)


@searching
@given(odd_records(texts), st.sampled_from(",;\t"))
def test_a_table_of_any_shape_with_odd_cells(records, separator):
    writer = csv.DictWriter(file := io.StringIO(), list(records[0]), delimiter=separator)
    writer.writeheader()
    writer.writerows(records)
    assert_read_or_refused(file.getvalue())


@searching
@given(odd_records(values), st.booleans())
def test_json_of_any_shape_with_odd_values(records, as_lines):
    assert_read_or_refused("\n".join(map(json.dumps, records)) if as_lines else json.dumps(records))


@given(channels, st.sampled_from([" > ", ">", "->", " => ", " → "]), st.integers(1, 5))
def test_a_path_reads_back_as_it_was_written(names, arrow, times):
    assert parse_path(arrow.join(names), None) == names
    assert parse_path(json.dumps(names), None) == parse_path(repr(names), None) == names
    assert parse_path("|".join(names), "|") == names
    assert parse_path(f"{arrow.join(names)} × {times}", None) == names + names[-1:] * (times - 1)


@given(
    st.lists(texts | st.sampled_from([">", " > ", " × ", " (x", ")", "'", ",", "]"])).map("".join)
)
def test_any_path_is_refused_or_within_the_limits(text):
    with suppress(ValueError):
        path = parse_path(text, None)
        assert len(path) <= limits.TOUCHES_PER_JOURNEY
        assert all(0 < len(name) <= limits.TEXT_LENGTH and "\0" not in name for name in path)
