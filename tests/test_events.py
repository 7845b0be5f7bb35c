import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from swanpath.domain import limits
from swanpath.domain.journey import DAY
from swanpath.ingest.channels import DEFAULT_RULES, channel_finder
from swanpath.ingest.frames import frame_of_events, journeys_in
from swanpath.ingest.stitching import Cut, stitch
from swanpath.schemas.datasets import ChannelRule
from swanpath.schemas.events import EventIn
from swanpath.storage.partitions import Store
from tests.support.api import ok, refusal, send, sqlite_only
from tests.support.data import path
from tests.support.events import as_csv, order, post, touch
from tests.support.files import credit, imported, stored, stored_paths


def stitched_from(*sent, days=30):
    events = [EventIn.model_validate(event).to_event() for event in sent]
    stitched = stitch(frame_of_events(events), Cut(days * DAY, channel_finder(DEFAULT_RULES)))
    return journeys_in(stitched.journeys)


def cut(*sent, days=30):
    return [
        ("".join(t.channel for t in j.touches), j.converted)
        for j in stitched_from(*sent, days=days)
    ]


def test_a_conversion_closes_a_journey(client):
    post(client, touch("A", 0), order(1), touch("B", 2), order(3), touch("C", 4))
    assert stored_paths(client) == [("A", True), ("B", True), ("C", False)]
    assert credit(client, "last-touch") == {"A": 1, "B": 1, "C": 0}


def test_a_touch_serves_one_conversion(client):
    post(client, touch("A", 0), order(1), order(2))
    report = ok(client.get("/reports/attribution?method=linear"))
    assert (report["rows"][0]["conversions"], report["unattributed"]["conversions"]) == (1, 1)


def test_a_touch_beyond_the_lookback_is_a_journey_that_did_not_convert(client):
    post(client, touch("A", 0), touch("B", 45), order(46))
    assert stored_paths(client) == [("A", False), ("B", True)]
    assert credit(client) == {"A": 0, "B": 1}


def test_the_edges_of_the_rule():
    assert cut(order(1), touch("A", 1)) == [("A", True)]
    assert cut(touch("A", 0), touch("B", 30), order(60)) == [("AB", True)]
    assert cut(touch("A", 0), order(30.001)) == [("A", False), ("", True)]
    assert cut(order(0), touch("A", 1)) == [("", True), ("A", False)]
    assert cut(touch("A", 0), touch("B", 20), touch("C", 40)) == [("A", False), ("BC", False)]


@given(st.lists(st.integers(0, 100), min_size=1, unique=True), st.integers(0, 30))
def test_converters_and_others_are_cut_alike(days, delay):
    touches = [touch(f"{day} ", day) for day in days]
    without, converted = cut(*touches), cut(*touches, order(max(days) + delay))
    assert converted == [*without[:-1], (without[-1][0], True)]


def test_a_run_of_touches_past_the_limit_loses_none():
    many = [touch("A", n / 1000) for n in range(limits.TOUCHES_PER_JOURNEY + 5)]
    lengths = [len(journey.touches) for journey in stitched_from(*many, order(3))]
    assert lengths == [5, limits.TOUCHES_PER_JOURNEY]


def test_nothing_that_a_conversion_carries_becomes_an_input():
    sale = order(2, channel="Checkout", context={"buyer": True}, features={"price": 9})
    (journey,) = stitched_from(
        touch("A", 0, context={"tier": "new"}), touch("B", 1, context={"tier": "old"}), sale
    )
    assert list(journey.feature_values()) == [(None, "context.tier", "new")]


@st.composite
def logs(draw):
    """Few users, days and orders, so that they collide. Some events have no id."""
    who, when = st.sampled_from("uvw"), st.sampled_from([0, 1, 2, 29, 31, 32, 70])
    touches = st.builds(touch, st.sampled_from("AB"), when, who, cost=st.sampled_from([None, 1, 2]))
    orders = st.builds(
        order, when, who, order_id=st.sampled_from([None, "x", "y"]), value=st.integers(0, 2)
    )
    events = draw(st.lists(touches | orders, min_size=1, max_size=12))
    return [e | {"id": f"e{n}"} if draw(st.booleans()) else e for n, e in enumerate(events)]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(logs(), st.data())
def test_any_order_batching_or_repetition_gives_the_same_journeys(client, events, data):
    tidy, messy = uuid.uuid4().hex, uuid.uuid4().hex
    post(client, *events, dataset=tidy)
    arrivals = data.draw(
        st.permutations(events + data.draw(st.lists(st.sampled_from(events), max_size=6)))
    )
    while arrivals:
        size = data.draw(st.integers(1, 5))
        post(client, *arrivals[:size], dataset=messy)
        arrivals = arrivals[size:]
    assert stored(client, messy) == stored(client, tidy)


def test_the_same_events_twice_in_reverse_or_from_a_file_give_the_same_journeys(client):
    events = [
        touch("A", 0),
        order(1),
        touch("B", 2),
        touch("A", 2),
        order(3),
        touch("C", 4),
    ]
    assert post(client, *events)["created"] == 6
    expected = stored(client)
    assert post(client, *events)["updated"] == 6
    for event in reversed(events):
        post(client, event, dataset="reversed")
    imported(client, as_csv(*events), dataset="file")
    assert stored(client) == stored(client, "reversed") == stored(client, "file") == expected


def test_concurrent_senders_end_in_the_same_journeys(client):
    events = [
        touch(f"c{n % 3}", n, f"u{n % 2}") if n % 5 else order(n, f"u{n % 2}") for n in range(40)
    ]
    post(client, *events, dataset="calm")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda event: post(client, event), events * 2))
    assert stored(client) == stored(client, "calm")


@sqlite_only
def test_a_user_with_30_000_touches_and_300_orders(client, service):
    log = [order(n / 1000) if n % 101 == 100 else touch("A", n / 1000) for n in range(30_300)]
    done = imported(client, as_csv(*log))
    assert (done["events"], done["journeys"], done["conversions"]) == (30_300, 300, 300)
    with service.database.read() as session:
        tracemalloc.start()
        list(Store(session, 1).frames())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    # Nothing grows with touches times orders, which would be nine million pairs.
    assert peak < 1500 * len(log)


def test_a_journey_keeps_its_id_and_changes_only_through_its_events(client):
    post(client, touch("A", 0))
    (before,) = stored(client)
    post(client, touch("B", 1), order(2, id="sale/1", value=9))
    (after,) = stored(client)
    assert (after["id"], after["value"]) == (before["id"], 9)

    assert "events" in refusal(client.delete(f"/journeys/{after['id']}"), 409)
    assert "events" in refusal(client.post("/journeys", json=path("X", id=after["id"])), 409)
    assert ok(client.get("/events/sale/1"))["value"] == 9
    ok(client.delete("/events/sale/1"), 204)
    assert stored_paths(client) == [("A > B", False)]
    assert "sale/1" in refusal(client.delete("/events/sale/1"), 404)
    for event in ok(client.get("/events?user_id=u"))["items"]:
        ok(client.delete(f"/events/{event['id']}"), 204)
    assert stored(client) == []


def test_the_same_id_replaces_even_for_another_user(client):
    post(client, touch("A", 0, "u"), touch("B", 0, "v"), order(1, "u", id="sale"))
    post(client, order(1, "v", id="sale"))
    assert stored_paths(client) == [("A", False), ("B", True)]


def test_conversions_that_share_an_order_count_once_even_across_users(client):
    post(client, touch("A", 0, "u"), touch("B", 0, "v"), order(2, "v", order_id="7"))
    post(client, order(1, "u", id="first", order_id="7"), order(3, "u", order_id="7"))
    assert stored_paths(client) == [("A", True), ("B", False)]
    ok(client.delete("/events/first"), 204)
    assert stored_paths(client) == [("A", False), ("B", True)]


def test_rules_credit_only_the_touches_within_the_lookback_before_the_conversion(client):
    post(client, touch("Old", 0), touch("Mid", 20), touch("New", 25), order(40))
    assert stored_paths(client) == [("Old > Mid > New", True)]
    assert credit(client, "first-touch") == {"Old": 0, "Mid": 1, "New": 0}
    assert credit(client, "linear") == {"Old": 0, "Mid": 0.5, "New": 0.5}
    (journey,) = stored(client)
    send(client, [journey], dataset="posted")
    assert credit(client, "first-touch", dataset="posted")["Old"] == 1


def test_changing_the_lookback_stitches_everyone(client, service, monkeypatch):
    post(
        client,
        *(e for user in "uv" for e in (touch("A", 0, user), touch("B", 10, user), order(11, user))),
    )
    send(client, [path("Posted", id="p")])
    assert not ok(client.patch("/datasets/default", json={"lookback_days": 7}))["changing"]
    short = [("A", False), ("A", False), ("B", True), ("B", True), ("Posted", False)]
    assert stored_paths(client) == short

    ok(client.patch("/datasets/default", json={"lookback_days": 30}))
    assert stored_paths(client) == [("A > B", True), ("A > B", True), ("Posted", False)]


def test_channel_rules_can_be_edited_and_apply_to_stored_events(client):
    post(
        client,
        touch(None, 0, source="Google", medium="CPC"),
        touch(None, 1, source="acme", medium="flyer"),
    )
    assert stored_paths(client) == [("Paid Search > acme / flyer", False)]
    rules = [
        {"channel": "Print", "medium": ["fly*"]},
        *ok(client.get("/datasets/default"))["channel_rules"],
    ]
    ok(client.patch("/datasets/default", json={"channel_rules": rules}))
    assert stored_paths(client) == [("Paid Search > Print", False)]
    ok(client.patch("/datasets/default", json={"channel_rules": None}))
    assert stored_paths(client) == [("Paid Search > acme / flyer", False)]


def test_the_default_channel_rules():
    channel_of = channel_finder(DEFAULT_RULES)
    for source, medium, channel in [
        (None, None, "Direct"),
        ("(direct)", "(none)", "Direct"),
        ("google", "organic", "Organic Search"),
        ("l.facebook.com", "referral", "Organic Social"),
        ("facebook", "cpc", "Paid Social"),
        ("notfacebook.com", "referral", "Referral"),
        ("mail.google.com", "referral", "Email"),
        ("taboola", "cpc", "Paid Other"),
    ]:
        assert channel_of(source, medium) == channel
    literal = channel_finder([ChannelRule(channel="Odd", source=["[a]?"])])
    assert (literal("[A]?", None), literal("ab", None)) == ("Odd", "ab / (none)")


def test_a_bad_event_refuses_its_batch_and_names_the_field(client):
    post(client, touch("A", 0, features={"size": 1}))
    for bad, field in [
        (touch(None, 1), "events[1].channel"),
        (touch("A", 1, value=5), "events[1].value"),
        (touch("A", 1, features={"size": "big"}), "events[1].features.size"),
        (order(1) | {"type": "visit"}, "events[1].type"),
        (order(99_999), "events[1].time"),
    ]:
        assert refusal(client.post("/events", json={"events": [order(2), bad]})).startswith(field)
    assert stored_paths(client) == [("A", False)]
