"""Events for the tests. Times are given in days."""

from swanpath.domain.journey import DAY
from tests.support.api import ok
from tests.support.data import START


def touch(channel, day, user="u", **fields):
    return {
        "user_id": user,
        "type": "touch",
        "time": START + day * DAY,
        "channel": channel,
        **fields,
    }


def order(day, user="u", **fields):
    return {"user_id": user, "type": "conversion", "time": START + day * DAY, **fields}


def post(http, *events, dataset="default"):
    return ok(http.post("/events", json={"events": events}, params={"dataset": dataset}), 201)


def as_csv(*events):
    names = list(dict.fromkeys(name for event in events for name in event))
    rows = [names, *([str(event.get(name, "")) for name in names] for event in events)]
    return "".join(",".join(row) + "\n" for row in rows)
