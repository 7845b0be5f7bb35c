"""Each shape of file, and the columns of the usual exports."""

import gc
import json
import tempfile
import threading
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swanpath.ingest import spill
from swanpath.ingest.frames import hashes
from swanpath.ingest.reading import Destination
from swanpath.ingest.shapes.base import FileShape
from tests.support.files import LOG, bad_rows, journeys_in, paths, paths_in, read, warned

CRITEO = (
    "timestamp uid campaign conversion conversion_timestamp conversion_id attribution click "
    "click_pos click_nb cost cpo time_since_last_click cat1 cat2 cat3 cat4 cat5 cat6 cat7 cat8 cat9"
)


def lines_of(*records):
    return "\n".join(map(json.dumps, records))


def test_ga4():
    def event(name, minute, source=None, medium=None, revenue=None, order="(not set)"):
        return {
            "event_date": "20250301",
            "event_timestamp": str((1740819600 + 60 * minute) * 10**6),
            "event_name": name,
            "user_id": None,
            "user_pseudo_id": "1234567890.1740819600",
            "traffic_source": {"source": "first", "medium": "visit"},
            "collected_traffic_source": {"manual_source": source, "manual_medium": medium},
            "ecommerce": {"purchase_revenue": revenue, "transaction_id": order},
            "items": [],
        }

    text = lines_of(
        event("session_start", 0),
        event("page_view", 0, "google", "cpc"),
        event("page_view", 5, "google", "cpc"),
        event("scroll", 6),
        event("page_view", 25),
        event("session_start", 600),
        event("page_view", 601),
        event("purchase", 610, revenue=59.9, order="T1"),
        event("purchase", 611, revenue=59.9, order="T1"),
        event("refund", 700, revenue=-9.9, order="T1"),
    )
    (journey,) = journeys_in(text)
    assert paths([journey]) == [("Paid Search > Direct", True)]
    assert (journey["value"], journey["touchpoints"][0]["time"]) == (50, "2025-03-01T09:00:00Z")
    assert "'scroll' (1)" in warned(read(text), "neither touches nor conversions")


def test_snowplow():
    text = """\
event_id,event,domain_userid,user_id,derived_tstamp,mkt_source,mkt_medium,refr_medium,refr_source,tr_orderid,tr_total
1,page_view,d,,2025-03-01 09:00:00.000,,,search,Google,,
2,page_ping,d,,2025-03-01 09:00:10.000,,,search,Google,,
3,page_view,d,,2025-03-01 09:01:00.000,,,internal,,,
4,page_view,d,ann,2025-03-02 09:00:00.000,letter,email,,,,
5,transaction,d,ann,2025-03-02 09:10:00.000,,,,,o1,20
"""
    (journey,) = read(text, Destination("Asia/Tokyo")).model_dump()["examples"]
    assert paths([journey]) == [("Organic Search > Email", True)]
    assert (journey["value"], journey["converted_at"]) == (20, "2025-03-02T09:10:00Z")


def test_segment():
    common = {"anonymousId": "a", "channel": "browser"}
    context = {
        "ip": "192.0.2.1",
        "campaign": {"source": "facebook", "medium": "cpc", "name": "spring"},
    }
    text = lines_of(
        common
        | {
            "messageId": "1",
            "type": "page",
            "timestamp": "2025-03-01T09:00:00.000Z",
            "context": context,
        },
        common
        | {
            "messageId": "2",
            "type": "identify",
            "timestamp": "2025-03-01T09:01:00.000Z",
            "userId": "ann",
        },
        common
        | {
            "messageId": "3",
            "type": "track",
            "event": "Order Completed",
            "timestamp": "2025-03-01T09:02:00.000Z",
        }
        | {"properties": {"order_id": "o1", "revenue": 25, "total": 27.5}},
    )
    (journey,) = journeys_in(text)
    assert paths([journey]) == [("Paid Social", True)]
    assert (journey["value"], journey["touchpoints"][0]["campaign"], journey["context"]) == (
        25,
        "spring",
        {},
    )


def test_a_criteo_log_is_cut_at_each_conversion():
    def row(time, user, campaign, converts_at=-1, order=-1):
        won = int(order != -1)
        rest = "1 0 1 0.001 0.2 -1 01 2 3 4 5 6 7 8 9"
        return f"{time} {user} {campaign} {won} {converts_at} {order} {won} {rest}"

    rows = [row(0, 5, 10, 40_000, 71), row(9, 6, 11), row(40_000, 5, 12, 40_000, 71)]
    rows += [row(45_000, 5, 13), row(50_000, 5, 14, 3_000_000, 72), row(3_000_001, 5, 15)]
    journeys = journeys_in("\n".join([CRITEO, *rows]).replace(" ", "\t"))
    assert paths(journeys) == [("10 > 12", True), ("13 > 14", True), ("15", False), ("11", False)]
    assert journeys[0]["converted_at"] == "1970-01-01T11:06:40Z"
    first = journeys[0]["touchpoints"][0]
    categories = {"cat1": "01"} | {f"cat{n}": str(n) for n in range(2, 10)}
    assert (first["cost"], first["features"]) == (0.001, {"time_since_last_click": -1} | categories)


def test_a_row_a_touch():
    text = """\
journey_id,step,channel,converted,revenue
b,2,B,1,50
a,1,A,0,
b,1,A,1,50
a,1,A,0,
c,1,"C, with ""quotes""
and a break",0,0
c,2,C,1,7
"""
    journeys = journeys_in(text)
    assert paths(journeys) == [
        ("A > B", True),
        ('C, with "quotes"\nand a break > C', True),
        ("A > A", False),
    ]
    assert [(j["id"], j["value"]) for j in journeys] == [("b", 50), ("c", 7), ("a", None)]


def test_a_journey_whose_rows_disagree_is_named():
    header = "journey_id,time,channel,converted_at,value\n"
    for rows, cause in [
        ("j,2025-03-01,A,2025-03-05,1\nj,2025-03-02,B,2025-03-05,2", "different values"),
        ("j,2025-03-01,A,2025-03-05,\nj,2025-03-02,B,2025-03-06,", "converts twice"),
        ("j,2025-03-01,A,,\nj,,B,,", "only some"),
        ("j,2025-03-02,A,2025-03-01,", "before its first touch"),
    ]:
        assert cause in bad_rows(header + rows)[2]


def test_clicks_with_their_own_outcome_need_only_a_channel():
    text = """\
,Sale,SalesAmountInEuro,time_delay_for_conversion,click_timestamp,product_price,device_type,user_id
1,1,12.5,90,1600000000,12.5,3,8
2,1,4,-1,1600000100,4,3,8
3,0,-1.0,-1,1600000200,0.0,1,9
4,0,-1.0,-1,1600000200,0.0,1,9
"""
    assert '{"columns": {"channel": "COLUMN"}}' in read(text).error
    journeys = journeys_in(text, columns={"channel": "device_type"})
    assert paths(journeys) == [("3", True), ("3", True), ("1", False), ("1", False)]
    assert [j["converted_at"] for j in journeys[:2]] == ["2020-09-13T12:28:10Z", None]
    assert read(text, default_channel="Search").understood.unused_columns == [
        "product_price",
        "device_type",
    ]


def test_an_outcome_repeated_on_each_row_is_not_taken_for_many():
    text = "user,time,channel,converted\nu,2025-03-01,A,1\nu,2025-03-02,B,1\nv,2025-03-01,A,0\n"
    assert '"journey_id": "user"' in read(text).error
    once = [("A > B", True), ("A", False)]
    assert paths_in(text, columns={"journey_id": "user"}) == once
    assert paths_in(text, shape="events") == [("A", True), ("B", True), ("A", False)]
    assert (
        paths_in(text.replace("converted", "converted_at").replace(",1\n", ",2025-03-03\n")) == once
    )
    assert paths_in(text.replace("converted", "order_id").replace(",0\n", ",\n")) == once


def test_rows_that_differ_only_in_an_unused_column_are_two_touches():
    assert paths_in("user,date,channel,session\nu,2025-03-01,A,s1\nu,2025-03-01,A,s2\n") == [
        ("A > A", False)
    ]
    indexed = ",user,date,channel\n0,u,2025-03-01,A\n1,u,2025-03-01,A\n"
    assert paths_in(indexed) == [("A", False)]
    assert "line 3" in warned(read(indexed), "Duplicate")


def test_a_log_whose_channel_column_is_unknown_is_not_taken_for_orders():
    text = "user,date,network,revenue\nu,2025-03-01,A,0\nu,2025-03-02,B,5\n"
    assert "map its column" in bad_rows(text)[2]
    assert paths_in(text, columns={"channel": "Network"}) == [("A > B", True)]


def test_the_names_of_events_can_be_given():
    text = "user,date,event,channel\n"
    text += "u,2025-03-01,mailing,A\nu,2025-03-02,click,B\nu,2025-03-03,signup,C\n"
    assert paths_in(text) == [("B", False)]
    assert paths_in(text, touch_events=["Mailing"], conversion_events=["signup"]) == [("A", True)]


def test_repeated_paths_add_up_and_a_total_row_does_not():
    text = "path;total_conversions;total_conversion_value;total_null\n"
    text += "A > B;1;10;5\nA->B;3;70;0\nC;0;40;5\nTotal;4;120;10\n"
    found = {(p[0], p[1], j["count"], j["value"]) for j in journeys_in(text) for p in paths([j])}
    assert found == {("A > B", True, 4, 20), ("A > B", False, 5, None), ("C", False, 5, 8)}
    assert warned(read(text), "Line 5 is a total")
    assert warned(read(text), "value but no conversion")


def test_other_ways_to_count_paths():
    def counts(text):
        return [(j["converted"], j["count"]) for j in journeys_in(text)]

    assert counts("path,journeys,conversions\nA,10,3\n") == [(True, 3), (False, 7)]
    assert counts("path,conv,conv_null\nA,2,5\n") == [(True, 2), (False, 5)]
    assert counts("path,converted\nA,yes\nA,no\nA,no\n") == [(True, 1), (False, 2)]
    assert journeys_in("id,path,converted\nj1,A > B,1\n")[0]["id"] == "j1"
    assert "more than the number" in bad_rows("path,journeys,conversions\nA,1,3\n")[2]
    assert warned(read('path,conversions\n"A,B",1\n'), "`path_separator`")


def test_whole_journeys():
    touches = [{"channel": "A", "time": 1740000000, "features": {"zip": "01", "size": 2}}]
    first = {
        "id": "007",
        "touchpoints": touches,
        "context": {"tier": "1"},
        "converted": True,
        "value": 1.234,
    }
    anonymous = {"touchpoints": [{"channel": "B"}]}
    text = lines_of(first, first, anonymous, anonymous)
    won, *lost = journeys_in(text)
    assert (won["id"], won["context"], won["value"]) == ("007", {"tier": "1"}, 1.234)
    assert (won["touchpoints"][0]["features"], len(lost)) == ({"zip": "01", "size": 2}, 2)
    assert journeys_in(json.dumps({"journeys": [first]})) == [won]

    clashing = {"touchpoints": [{"channel": "A", "features": {"size": "big"}}]}
    bad = bad_rows(
        lines_of(first, first | {"value": 2}, clashing, {"touchpoints": [{"chanel": "A"}]})
    )
    assert all(
        c in bad[n]
        for n, c in [
            (2, "earlier row has this id"),
            (3, "features.size"),
            (4, "touchpoints[0].channel"),
        ]
    )


def test_a_mapping_says_which_columns_are_inputs():
    text = "who;when;what;zip;secs;slot;tier;note\nu;2025-03-01;A;01234;1,5;3;gold;x\n"
    columns = {"user_id": "WHO", "time": "when", "channel": "what"}
    assert "user_id or time" in read(text).error
    assert read(text).understood.header[0] == "who"
    inputs = {"features": ["zip", "secs"], "categories": ["slot"], "context": ["tier"]}
    (journey,) = journeys_in(text, columns=columns, **inputs)
    assert journey["touchpoints"][0]["features"] == {"zip": "01234", "secs": 1.5, "slot": "3"}
    assert journey["context"] == {"tier": "gold"}
    assert read(text, columns=columns, **inputs).understood.unused_columns == ["note"]
    known = Destination(kinds={"features.slot": "category"})
    assert read(text, known, columns=columns, features=["slot"]).understood.features == known.kinds


def test_a_wrong_mapping_or_header_is_named():
    assert (
        "mapping.columns.time: the file has no column 'when'"
        in read(LOG, columns={"time": "when"}).error
    )
    assert "mapping.columns.nulls" in read(LOG, columns={"nulls": "cost"}).error
    assert "Two columns are called 'cost'" in read(LOG.replace("value", "Cost")).error
    assert journeys_in(LOG, columns={"value": None})[0]["value"] is None


def test_several_currencies_are_never_added_up():
    assert read("path;conversions;value\nA;1;$5\nB;1;5 €\n").failure.code == "no-rate"
    assert read("path;conversions;value\nA;1;$5\nB;1;5\n").error is None


def test_a_refusal_leaves_no_thread_for_the_garbage_collector():
    before = set(threading.enumerate())
    gc.disable()
    try:
        assert "`date_order`" in read("user,date,channel\nu,02/03/2025,A\n").error
        assert set(threading.enumerate()) <= before
    finally:
        gc.enable()


def test_a_path_table_that_lacks_a_column_is_told_so():
    for text, lacking in [
        ("route,total_conversions,total_null\nA > B,1,5\n", "as path."),
        ("path,wins\nA > B,1\n", "as conversions."),
        ("steps,wins\nA > B,1\n", "as path or conversions."),
    ]:
        assert "looks like a path table" in read(text).error
        assert lacking in read(text).error


def test_counts_in_a_column_of_flags():
    table = read("Path,Converted\nA > B,4\nC,0\nB,1\n")
    assert (table.journeys, table.conversions) == (5, 5)
    sessions = "user,time,channel,transactions,revenue\nu,2025-03-01 10:00,A,2,50\n"
    assert sorted(sales_in(sessions)) == [("", 25), ("A", 25)]


def test_spaces_that_look_alike_name_one_channel():
    (journey,) = journeys_in("path,conversions\nA b\xa0>\xa0C,1\nA\xa0b > C,2\n")
    assert (paths([journey]), journey["count"]) == ([("A b > C", True)], 3)
    assert paths_in(LOG.replace("é", "e\u0301").replace("Search", "Search\u200b")) == paths_in(LOG)
    text = "user,time,channel\nu,1740000000,Mail\nu,1740000001,mail\n"
    assert "'Mail', 'mail'" in warned(read(text), "letter case")


@given(st.lists(st.lists(st.text("abé\U0001f600\uffff", max_size=2), max_size=12), max_size=6))
def test_the_shuffle_on_disk_keeps_every_row_and_splits_no_key(chunks):
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setattr(spill, "ROWS_PER_BATCH", 5)
        shuffle = spill.Spill(Path(folder))
        for keys in [[], *chunks]:
            rows = pl.DataFrame({"key": keys}, {"key": pl.String})
            shuffle.add(rows, hashes(rows["key"]))
        groups = [rows["key"].to_list() for rows, _ in shuffle.batches()]
    assert sorted(key for keys in groups for key in keys) == sorted(
        key for keys in chunks for key in keys
    )
    assert sum(len(set(keys)) for keys in groups) == len({key for keys in chunks for key in keys})


@pytest.mark.parametrize(
    ("written", "channels"),
    [("[]", []), ('A"",""B > C\\', ['A","B', "C\\"]), ("A>B > C", [*"ABC"])],
)
def test_a_path_may_be_empty_or_hold_quotes(written, channels):
    (journey,) = journeys_in(f'path,conversions\n"{written}",1\n')
    assert [touch["channel"] for touch in journey["touchpoints"]] == channels


def test_one_key_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr(FileShape, "most_rows_per_key", 10)
    lines = "".join(f"bot,{1740000000 + n},Mail\n" for n in range(30))
    assert "rows belong to 'bot'" in read("user,time,channel\n" + lines).error


def sales_in(text, **mapping):
    return [
        (path, j["value"]) for j in journeys_in(text, **mapping) for path, won in paths([j]) if won
    ]


def test_a_value_is_a_sale_on_a_session_but_not_on_a_page():
    sessions = "user_pseudo_id,session_start_time,source,medium,transaction_id,purchase_revenue\n"
    assert sales_in(sessions + "u,2025-03-01,x,email,T1,10\n") == [("Email", 10)]
    pages = (
        "user,date,event,channel,value\nu,2025-03-01,view_item,A,20\nu,2025-03-02,purchase,,20\n"
    )
    assert sales_in(pages) == [("A", 20)]


def test_a_trackers_origin_may_be_a_click_id_or_a_channel():
    clicks = "user_pseudo_id,event_timestamp,event_name,source,medium,gclid\n"
    clicks += "u,1740000000,page_view,,,abc\n"
    assert paths_in(clicks) == [("Paid Search", False)]
    rows = [f"u,{1740000000 + n},page_view,Email\n" for n in range(4)]
    text = "user_pseudo_id,event_timestamp,event_name,session_default_channel_group\n" + "".join(
        rows
    )
    assert paths_in(text) == [("Email", False)]


def test_orders_are_not_taken_for_touches():
    shopify = "Name,Email,Total,Created at,Lineitem name,Source\n"
    shopify += "#1,a@example.com,30,2025-03-01 10:00:00 -0500,Hat,web\n"
    shopify += "#1,a@example.com,,2025-03-01 10:00:00 -0500,Scarf,\n"
    assert sales_in(shopify) == [("", 30)]
    tills = "order_id,customer_id,created_at,channel,total\n1,u,2025-03-01,Online Store,5\n"
    assert warned(read(tills), "also an order")


def test_touches_that_tell_of_one_sale_give_one():
    for outcome, first, second in [
        ("order_date", "2025-03-02,50", "2025-03-02,50"),
        ("conversion_time", "2025-03-02 12:00,", "2025-03-02 12:00,50"),
        ("order_id", "o1,50", "o1,"),
        ("order_id", "NA,NA", "N/A,50"),
    ]:
        text = f"user,time,channel,{outcome},revenue\n"
        text += f"u,2025-03-01 10:00,A,{first}\nu,2025-03-02 09:00,B,{second}\n"
        assert sales_in(text) == [("A > B", 50)], outcome
    assert sales_in("user,date,channel\nu,2025-03-01,A\nu,2025-03-01,Conversion\n") == [("A", None)]


def test_a_bare_id_is_no_events_id_and_a_sparse_column_no_users():
    text = "id,user_id,client_id,date,channel\n1,,c,2025-03-01,A\n1,ann,c,2025-03-02,B\n"
    assert paths_in(text) == [("A > B", False)]
