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


def busy_log(users=24):
    """Returns events that give several warnings, with refunds that name only their order."""
    log = []
    for n in range(users):
        log += [touch("Mail" if n else "mail", 1, f"u{n}"), touch("Search", 1 + n % 4, f"u{n}")]
        if n % 2:
            log.append(order(6, f"u{n}", order_id=f"o{n}", value=10))
        if n % 6 == 1:
            log += [log[-2], order(7, "", order_id=f"o{n}", value=3, type="refund")]
    return log
