"""Files as people save them give the same result as a clean one, or a refusal that helps."""

import gzip
import io
import json
import zipfile
from datetime import date, datetime

import openpyxl
import polars as pl
import pytest

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.ingest.files import delimited
from swanpath.ingest.files.opening import open_table
from swanpath.ingest.reading import Destination
from swanpath.schemas.imports import Mapping
from tests.support.files import LOG, bad_rows, journeys_in, paths, paths_in, read, warned

ROWS = [line.split(",") for line in LOG.splitlines()]
TYPED = pl.read_csv(LOG.encode(), schema_overrides={"user_id": pl.String}, try_parse_dates=True)
RECORDS = [
    {k: v for k, v in row.items() if v is not None} for row in json.loads(TYPED.write_json())
]


def joined(separator=",", cell=str, time=str, number=str):
    """The log with other separators, and each kind of value written in another way."""

    def written(row):
        moment = time(datetime.fromisoformat(row[1]))
        return [row[0], moment, *row[2:4], *(text and number(float(text)) for text in row[4:])]

    rows = [ROWS[0], *map(written, ROWS[1:])]
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


def quoted(text):
    return f'"{text}"'


def european(number):
    return f"{number:,.2f} €".translate(str.maketrans(".,", ",."))


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


CELLS = [TYPED.columns, *TYPED.with_columns(pl.col("time").dt.replace_time_zone(None)).rows()]
FORMS = {
    "tabs": joined("\t"),
    "bars": joined("|"),
    "european": joined(";", time=lambda t: f"{t:%d.%m.%Y %H:%M}", number=european),
    "american": joined(
        cell=quoted, time=lambda t: f"{t:%m/%d/%y %I:%M %p}", number="${:,.2f}".format
    ),
    "spaces": joined(" , "),
    "spaces around quotes": joined(" , ", cell=quoted),
    "epoch seconds": joined(time=lambda t: f"{t.timestamp():.0f}"),
    "epoch milliseconds": joined(time=lambda t: f"{t.timestamp():.0f}000"),
    "epoch microseconds": joined(time=lambda t: f"{t.timestamp():.0f}000000"),
    "compact times": joined(time=lambda t: f"{t:%Y%m%d%H%M%S}"),
    "offsets": joined(time=lambda t: f"{t:%F} {t.hour - 5:02}:{t:%M}:00-05:00"),
    "date and time apart": joined(time=lambda t: f"{t:%F,%T}").replace("time", "date,time"),
    "date with a midnight": joined(time=lambda t: f"{t:%F} 00:00:00,{t:%T}").replace(
        "time", "date,time"
    ),
    "bom": LOG.encode("utf-8-sig"),
    "utf-16": joined("\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": LOG.encode("utf-16-le"),
    "windows-1252": LOG.encode("windows-1252"),
    "crlf": LOG.replace("\n", "\r\n"),
    "cr": LOG.replace("\n", "\r"),
    "no last line break": LOG.rstrip(),
    "titles": 'sep=,\n"Report: time, by channel"\nExported;today\n\n# a "note\n' + LOG + "# end\n",
    "empty rows": LOG.replace("\n", "\n\n,,,,,\n \n"),
    "trailing separators": LOG.replace("\n", ",\n"),
    "header in other words": LOG.replace(
        LOG.split("\n")[0], "Customer ID,TIMESTAMP,Event Type,Channel,Spend,Revenue (EUR)"
    ),
    "header repeated": LOG.replace("\n7,", "\n\ufeff" + LOG.split("\n")[0] + "\n7,"),
    "missing written out": LOG.replace(",\n", ",N/A\n"),
    "a total": LOG + "Total,,,,3.75,1234.5\n",
    "a short total": LOG + "Grand total:,3.75\n",
    "units": LOG.replace("value\n", "value\n,UTC,,,EUR,EUR\n"),
    "other units": LOG.replace("value\n", "value\n,,,,per click,net\n"),
    "dashes for units": LOG.replace("value\n", "value\n-,,,,-,-\n"),
    "a time by another name": LOG.replace("time", "hit_timestamp_local"),
    "serial dates": joined(time=lambda t: str(t.timestamp() / 86400 + 25569)),
    "gzip": gzip.compress(LOG.encode()),
    "json": json.dumps(RECORDS, indent=1),
    "json body": json.dumps({"events": RECORDS}),
    "json lines": "".join(json.dumps(record) + "\r\n\n" for record in RECORDS).encode("utf-8-sig"),
    "json lines with comments": "// An export\n" + "\n# more\n".join(map(json.dumps, RECORDS)),
    "parquet": parquet(TYPED),
    "gzipped parquet": gzip.compress(parquet(TYPED)),
    "xlsx": workbook([["About this export"]], [["A title"], [], *CELLS]),
}


def test_the_clean_file():
    won, lost = journeys_in(LOG)
    assert paths([won, lost]) == [("Vidéo > NA", True), ("Search", False)]
    assert (won["user_id"], lost["user_id"]) == ("007", "7")
    assert (won["value"], won["converted_at"]) == (1234.5, "2025-03-14T21:30:00Z")
    assert [(t["time"], t["cost"]) for t in won["touchpoints"]] == [
        ("2025-03-13T08:00:00Z", 0.5),
        ("2025-03-14T08:30:00Z", 1.25),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_another_form_gives_the_same_journeys(form):
    assert journeys_in(FORMS[form]) == journeys_in(LOG)


WORDS = [
    ("windows-1250", ["Vyhledávání", "Přímá návštěva"]),
    ("windows-1250", ["Wyszukiwarka płatna", "Święta"]),
    ("windows-1250", ["Keresés", "Őszi akció"]),
    ("windows-1251", ["Поиск"]),
    ("windows-1251", ["Яндекс Директ", "Рассылка"]),
    ("windows-1252", ["Außenwerbung"]),
    ("windows-1252", ["Campaña de otoño"]),
    ("windows-1252", ["Søgning", "Køb"]),
    ("windows-1252", ["Città"]),
    ("windows-1252", ["£5 off"]),
    ("windows-1252", ["£5 off", "Café"]),
    ("windows-1253", ["Αναζήτηση"]),
    ("windows-1254", ["Doğrudan", "Satış"]),  # noqa: RUF001
    ("cp932", ["検索広告", "メールマガジン"]),
    ("utf-8", ["Vidéo", "Поиск"]),
    ("utf-16", ["Außenwerbung", "Поиск"]),
    ("utf-16-be", ["Außenwerbung"]),
    ("utf-32", ["Поиск"]),
]


@pytest.mark.parametrize("plain_rows", [0, 30_000])
@pytest.mark.parametrize(("encoding", "channels"), WORDS)
def test_the_encoding_is_told_from_a_few_words_however_late(
    tmp_path, encoding, channels, plain_rows
):
    names = ["Search"] * plain_rows + channels
    rows = (f"u{n},2025-03-13T08:00:00Z,{name}\n" for n, name in enumerate(names))
    (file := tmp_path / "file").write_bytes(f"user,time,channel\n{''.join(rows)}".encode(encoding))
    table = open_table(file, tmp_path, Mapping(), len)
    assert [name for chunk in table.chunks() for name in chunk.cells["2"]] == names
    assert table.encoding == encoding
    assert bool(table.warnings) == (not encoding.startswith("utf"))


def test_a_cell_that_was_cut_within_a_character_costs_only_its_own_row():
    rows = "".join(f"u{n},2025-03-01,{name}\n" for n, name in enumerate(["Télé", "Köln"] * 15))
    data = b"user,time,channel\nv,2025-03-01,Gr\xc3\n" + rows.encode()
    assert list(bad_rows(data)) == [2]


def test_an_encoding_that_is_given_holds_and_a_guessed_one_is_named():
    text = "\n".join(["path,conversions", "Поиск,1"])
    assert paths_in(text.encode("koi8-r"), encoding="koi8-r") == [("Поиск", True)]
    assert warned(read(text.encode("cp1251")), "read as Windows-1251")
    assert not warned(read(text.encode("cp1251"), encoding="cp1251"), "`encoding`")


def test_totals_and_units_are_left_out_with_a_warning_but_a_bad_row_is_not():
    assert warned(read(FORMS["a total"]), "Line 6 is a total")
    assert warned(read(FORMS["units"]), "Line 2 gives the columns' units")
    assert paths_in("user,time,channel\nTotal,2025-03-01,Sum\n") == [("Sum", False)]
    assert list(bad_rows("user,time,channel\nu,soon,A\nv,2025-03-01,A\n")) == [2]


def test_a_time_column_is_not_guessed_among_equals():
    text = "user,client_timestamp,server_timestamp,channel\nu,1740000000,1740000009,A\n"
    assert "recognised as time" in read(text).error
    assert paths_in(text.replace("client", "first_touch")) == [("A", False)]
    assert paths_in("user,Session start,channel\nu,2025-06-01 10:00,A\n") == [("A", False)]


def test_a_typed_date_with_no_clock_is_like_a_written_one():
    header = ["user", "date", "channel", "revenue"]
    rows = [["u", date(2025, 5, 6), name, None] for name in "QCXAM"]
    rows.append(["u", date(2025, 5, 6), None, 12.5])
    frame = pl.DataFrame(rows, header, orient="row")
    (journey,) = journeys_in(frame.write_csv())
    assert paths([journey]) == [("Q > C > X > A > M", True)]
    assert journey["converted_at"] == "2025-05-06T23:59:59Z"
    serial = frame.write_csv().replace("2025-05-06", "45783")
    for data in (workbook([header, *rows]), parquet(frame), serial):
        assert journeys_in(data) == [journey]
    midnight = workbook([header, ["u", datetime.fromisoformat("2025-05-06"), None, 5]])
    assert journeys_in(midnight)[0]["converted_at"] == "2025-05-06T00:00:00Z"


def test_a_days_touches_follow_the_direction_of_the_file():
    rows = ["u,2025-05-05,A,", "u,2025-05-06,B,", "u,2025-05-06,C,9", "u,2025-05-06,D,"]
    for lines in (rows, rows[::-1]):
        text = "\n".join(["user,date,channel,revenue", *lines])
        assert paths_in(text) == [("A > B > C > D", True)]
        assert warned(read(text), "file's order").endswith(": 1.")


def test_large_typed_numbers_are_not_taken_for_rounded_ones():
    columns = {"user": [1234560000000000.0], "time": [1.7409924e15], "channel": ["A"]}
    (journey,) = journeys_in(parquet(pl.DataFrame(columns)))
    assert journey["user_id"] == "1234560000000000"
    assert journey["touchpoints"][0]["time"] == "2025-03-03T09:00:00Z"


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("clock", ["03-30 02:30:00", "10-26 02:30:00.123456789", "06-01 00:00:00"])
def test_typed_times_and_numbers_mean_what_their_text_does(zone, clock):
    """At the changes of the clock too, and with a decimal mark that typed numbers do not have."""
    times = pl.Series([f"2025-{clock}", "2025-11-01 10:00:00"]).str.to_datetime(time_unit="ns")
    columns = {"user": [7, 7], "time": times.dt.replace_time_zone(zone), "channel": ["A", "B"]}
    frame = pl.DataFrame(columns | {"cost": [1.234, float("nan")]})
    text = frame.with_columns(pl.col("time").cast(pl.String), cost=pl.Series(["1,234", None]))
    typed, written = (
        read(data, timezone="Europe/Berlin", decimal="comma")
        for data in (parquet(frame), text.write_csv())
    )
    assert typed.examples == written.examples
    assert len(typed.rejected) == len(written.rejected) < 2


def test_one_odd_date_does_not_decide_the_order_of_the_rest():
    text = "user,date,channel\n" + "".join(f"u,{day:02}/06/2025,A\n" for day in (2, 5, 7, 10))
    assert "line 6, '06/14/2025'" in read(text + "v,06/14/2025,A\n").error
    assert list(bad_rows(text + "v,06/14/2025,A\n", date_order="day-first")) == [6]
    assert "on line 6" in warned(read(text + "v,11/25/2025,A\n"), "`date_order`")
    assert read(text + "v,14/06/2025,A\n").warnings == []


def test_flags():
    for yes, no in [("yes", "No"), ("TRUE", "FALSE"), ("1.0", "0.0"), ("Y", "")]:
        assert paths_in(f"journey_id,channel,converted\n1,A,{yes}\n2,B,{no}\n") == [
            ("A", True),
            ("B", False),
        ]
    assert "neither yes nor no" in bad_rows("journey_id,channel,converted\n1,A,2\n")[2]


def test_dates_that_fit_both_orders_are_refused_until_the_order_is_known():
    text = "user,date,channel\nu,02/03/2025,A\n"
    assert "line 2, date '02/03/2025'" in read(text).error
    assert "`date_order`" in read(text).error

    def day(text, **mapping):
        return journeys_in(text, **mapping)[0]["touchpoints"][0]["time"][:10]

    assert day(text, date_order="day-first") == day(text + "v,13/03/2025,A\n") == "2025-03-02"
    assert day(text, date_order="month-first") == day(text + "v,03/13/2025,A\n") == "2025-02-03"
    assert "both orders" in read(text + "v,13/03/2025,A\nw,03/13/2025,A\n").error


def test_a_number_that_fits_both_marks_is_settled_by_the_file_or_refused():
    def count(text, **mapping):
        return journeys_in(text, **mapping)[0]["count"]

    text = "path;conversions;value\nA;1.234;5\n"
    assert "`decimal`" in read(text).error
    assert count(text, decimal="comma") == count(text + "B;1;2,5\n") == 1234
    assert count(text, decimal="point") == count(text + "B;1;2.5\n") == 1.234
    assert count('path,conversions\nA,"1,234"\n') == 1234
    assert warned(read('path,conversions\nA,"1,234"\n'), "`decimal`")
    typed = [["path", "conversions"], ["A", 1.234]]
    for data in (
        workbook(typed),
        parquet(pl.DataFrame(dict(zip(*typed, strict=True)))),
        '{"path": "A", "conversions": 1.234}',
    ):
        assert count(data) == 1.234


def test_what_settles_a_doubt_may_come_late_in_the_file(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 40)
    text = "user;date;channel;cost\n" + "u;02/03/2025;A;1.234\n" * 9 + "v;13/03/2025;A;0,5\n"
    (first,) = journeys_in(text)[0]["touchpoints"]
    assert (first["time"][:10], first["cost"]) == ("2025-03-02", 1234)


def test_times_without_an_offset_are_in_the_zone_given_or_the_datasets():
    def time(text, **options):
        return read(text, **options).examples[0].model_dump()["touchpoints"][0]["time"][11:16]

    text, chicago = "user,time,channel\nu,2025-01-10 21:00,A\n", Destination("America/Chicago")
    assert time(text) == time(text.replace("time", "timestamp_utc"), destination=chicago) == "21:00"
    assert time(text, destination=chicago) == "03:00"
    assert time(text, destination=chicago, timezone="Europe/Berlin") == "20:00"


def test_what_a_spreadsheet_made_of_times_and_ids():
    serial = "user,time,channel\nu,45729.375,A\n"
    assert "`time_unit`" in warned(read(serial), "spreadsheet dates")
    assert journeys_in(serial) == journeys_in("user;time;channel\nu;45729,375;A\n")
    assert journeys_in(serial) == journeys_in("user,date,time,channel\nu,45729,09:00,A\n")
    assert journeys_in(serial) == journeys_in(serial, time_unit="spreadsheet-days")
    assert journeys_in(serial, time_unit="seconds")[0]["touchpoints"][0]["time"][:4] == "1970"
    assert (
        journeys_in(serial, time_unit="spreadsheet-days")[0]["touchpoints"][0]["time"]
        == "2025-03-13T09:00:00Z"
    )
    bad = bad_rows("user,time,channel\nu,1.74E+12,A\n1.23457E+15,1741856400,A\n")
    assert ["rounded" in bad[line] for line in (2, 3)] == [True, True]


@pytest.mark.parametrize("block_bytes", [30, 2**20])
def test_bad_rows_are_named_by_their_own_line(monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    lines = [
        b"A title",
        b"user,time,channel,cost",
        b'a,2025-03-01,"two',
        b'lines",1',
        b"",
        b"b,2025-03-01,A",
        b"c,2025-03-01,A,1,5",
        b'd,2025-03-01,"unclosed,1',
        "e,2025-03-01,Vidéo à la télé,1".encode(),
        b"f,soon,A,1",
        b"g,2025-03-01,A,-1",
        b",2025-03-01,A,1",
        b"null,2025-03-01,A,1",
        b"h,2025-03-01,,1",
        b"i,2025-03-01,\xff,1",
        b"j,2025-03-01,A,inf",
        b"k,2125-03-01,A,1",
        b"l,2025-03-01," + b"x" * 513 + b",1",
        b"#1001,2025-03-01,B,1",
    ]
    result = read(b"\n".join(lines))
    causes = "fewer more quote time negative missing encoding large future".split()
    causes.append("longer")
    assert [row.line for row in result.rejected] == [6, 7, 8, 10, 11, *range(14, 19)]
    assert warned(result, "name no user").endswith(": 2.")
    assert all(cause in row.reason for cause, row in zip(causes, result.rejected, strict=True))
    assert [j.touchpoints[0].channel for j in result.examples] == [
        "B",
        "two\nlines",
        "Vidéo à la télé",
    ]
    assert result.rows == 15


def test_bad_json_lines_are_named():
    good = json.dumps(RECORDS[0])
    deep = '{"a":' * 40 + "1" + "}" * 40
    nul = json.dumps(RECORDS[0] | {"channel": "a\0"})
    bad = bad_rows("\n".join([good, good[:-3], "", "[1]", deep, '{"a":' + "[" * 9999, nul]))
    assert list(bad) == [2, 4, 5, 6, 7]
    assert all(
        cause in why
        for cause, why in zip(
            ["JSON", "object", "nested", "nested", "NUL"], bad.values(), strict=True
        )
    )


def zipped(name, data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return file.getvalue()


UNUSABLE = {
    "empty": (" \n\n", "empty"),
    "wide": (",".join(f"c{n}" for n in range(limits.COLUMNS + 1)), "1,000 columns"),
    "wide json": (json.dumps({f"c{n}": n for n in range(limits.COLUMNS + 1)}), "1,000 columns"),
    "long line": (LOG + "x" * (limits.LINE_BYTES + 1), "line 6: it is longer"),
    "long json line": ('{"a": 1}\n' + "1" * (limits.LINE_BYTES + 1), "line 2: it is longer"),
    "deep json": ("[" * 100_000, "nested deeper"),
    "gzip bomb": (gzip.compress(b"\n" * 2**23), "Unpacked"),
    "workbook bomb": (zipped("[Content_Types].xml", b" " * 2**23), "Unpacked"),
    "parquet bomb": (parquet(pl.select(path=pl.repeat("A", 2**22), conversions=1)), "Unpacked"),
    "cut gzip": (gzip.compress(LOG.encode())[:-9], "cut short"),
    "cut parquet": (parquet(TYPED)[:-9], "Parquet file cannot be read"),
    "cut workbook": (FORMS["xlsx"][:-99], "workbook cannot be read"),
    "cut json": (FORMS["json"][:-9], "not valid JSON"),
    "zip": (zipped("log.csv", LOG), "zip archive"),
    "xls": (b"\xd0\xcf\x11\xe0\xa1\xb1", "Save it as xlsx"),
    "picture": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "not text"),
}


@pytest.mark.parametrize("case", UNUSABLE)
def test_a_file_that_is_past_a_limit_or_no_table_is_refused(case, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 2**20)
    data, cause = UNUSABLE[case]
    with pytest.raises(InvalidInput, match=cause):
        read(data)
