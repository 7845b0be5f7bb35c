"""A mailing that was tested on some of its people, and steps that record experiments."""

import numpy as np

from tests.support.api import ok
from tests.support.events import as_csv
from tests.support.files import as_bytes

# Noon on 1 January 2025.
NEW_YEAR = 1_735_732_800
FEBRUARY = {"channels": ["mail"], "start": "2025-02-01", "end": "2025-02-28"}
STATED = FEBRUARY | {"lift": {"conversions": 20, "standard_error": 5}}


def event(user, day, channel=None, **fields):
    kind = {"type": "touch", "channel": channel} if channel else {"type": "conversion"}
    return {"user_id": user, "time": NEW_YEAR + int(day * 86_400), **kind, **fields}


def mailing(reached_anyway=0):
    """Of 600 treated people, 500 are mailed and 90 buy. Of 400 held out, 40 buy. Each order is
    worth 50, and each mail costs 0.1. No one has any earlier behaviour."""
    events = [event("other", 0, "search"), event("other", 89, "search", campaign="brand")]
    events += [event(f"t{n}", 35, "mail", cost=0.1) for n in range(500)]
    events += [event(f"h{n}", 35, "mail", cost=0.1) for n in range(reached_anyway)]
    # Ten of the treated buy without having been reached.
    events += [event(f"t{n}", 36, value=50) for n in range(420, 510)]
    events += [event(f"h{n}", 36, value=50) for n in range(40)]
    return as_csv(*events)


def groups(treated="treated", holdout="holdout", header="user_id,group"):
    rows = [f"t{n},{treated}" for n in range(600)] + [f"h{n},{holdout}" for n in range(400)]
    return "\n".join([header, *rows, ""])


def regions(lift=0.25, count=8, days=range(59)):
    """Every other region is off, and has no lift."""
    rng, rows = np.random.default_rng(0), ["date,region,conversions,group"]
    for region in range(count):
        for day in days:
            rate = 40 * (1 + region) * (1 + lift * (day > 30 and region % 2))
            date = np.datetime64("2025-01-01") + day
            rows.append(f"{date},r{region},{rng.poisson(rate)},{('off', 'on')[region % 2]}")
    return "\n".join([*rows, ""])


def record(http, body=FEBRUARY, dataset="default", **fields):
    return ok(http.post("/experiments", json=body | fields, params={"dataset": dataset}), 201)


def put(http, experiment, data, kind="assignments", **params):
    return http.put(
        f"/experiments/{experiment['id']}/{kind}", content=as_bytes(data), params=params
    )


def statuses(experiment):
    return {check["name"]: check["status"] for check in experiment["checks"]}
