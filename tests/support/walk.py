"""A seeded walk through every kind of write, over HTTP alone, held to the plain store.

`Walk(site, seed).run(steps)` needs of its site an `http` client, a `work()` that gives waiting jobs
a turn, and a `fault()` context in which each step runs.
"""

import csv
import io
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import datetime

import httpx
import pytest

from swanpath.domain import limits
from tests.support import plain_store
from tests.support.api import ok, sweep
from tests.support.data import START
from tests.support.plain_store import DEFAULT_SETTINGS, People, Store

HOUR = 3600
CHANNELS = ["search", "social", "mail", "vidéo", 'the "big", one']
TAGS = [("google", "cpc"), ("flyer-3", "print")]
SETTINGS = {
    "lookback_days": [1, 7, 30, 90],
    "leave_out_bots": [True, False],
    "channel_rules": [
        None,
        [{"channel": "Print", "source": ["flyer*"]}],
        [{"channel": "search", "source": ["google"]}],
    ],
}
QUERIES = [
    {"method": "linear,first-touch,time-decay,position"},
    {"method": "linear", "by": "campaign", "over": "month"},
    {"method": "linear", "by": "slot", "customers": "new"},
    {"method": "last-touch", "segment": "tier=gold"},
    {"method": "markov"},
]
# How often each step is taken.
STEPS = {
    "post_events": 24,
    "post_a_burst": 1,
    "delete_event": 5,
    "post_journeys": 7,
    "convert_journey": 3,
    "delete_journey": 3,
    "import_events": 14,
    "import_touches": 5,
    "undo_import": 9,
    "link": 7,
    "erase": 5,
    "change_settings": 6,
    "let_jobs_run": 3,
}
_PATIENCE_SECONDS = 120


class InProcess:
    """The site of a test client. Jobs run only when the walk waits, so some are left for later."""

    fault = nullcontext
    is_disturbed = False

    def __init__(self, client):
        self.http = client

    def work(self):
        sweep(self.http.app.state.service, most=1)


class Walk:
    def __init__(self, site, seed, people=6):
        """More `people` give larger files, and fewer collisions of ids."""
        self.site, self.seed, self.random = site, seed, random.Random(seed)
        self.make = Maker(self.random, people)
        self.name, self.goals = f"walk-{seed}", f"walk-{seed}-goals"
        self.store = Store().changed(self.name, DEFAULT_SETTINGS)
        # By the file's name: the import's id and its mode.
        self.imports = {}
        self.log, self.counts = [], Counter()

    def run(self, steps):
        try:
            ok(self.ask("PATCH", f"/datasets/{self.name}", json={"lookback_days": 30}))
            for number in range(steps):
                (step,) = self.random.choices(list(STEPS), list(STEPS.values()))
                self.log.append(f"step {number}: {step}")
                self.counts[step] += 1
                with self.site.fault():
                    getattr(self, step)()
                    # Not after each, since a report must also catch up with several writes.
                    if self.random.random() < 0.6:
                        self.check(self.store, lookups=1)
                if self.random.random() < 0.05:
                    self.check_against_a_fresh_dataset()
            self.check(self.store, lookups=4)
            self.check_against_a_fresh_dataset()
        except Exception as error:
            error.add_note("\n".join([*self.log, f"The seed was {self.seed}."]))
            raise
        return self

    # Steps

    def post_events(self, events=None):
        if events is None:
            events = [self.make.event(self.store) for _ in range(self.random.randint(1, 12))]
        kept = [_as_kept(one, in_a_file=False) for one in events]
        bodies = {one["id"]: one for one in kept}
        counts = self._created_and_updated("event", bodies)
        after = self.store.posted("event", bodies)
        if answer := self.write(after, "POST", "/events", 201, json={"events": events}):
            assert answer == {"ids": [one["id"] for one in kept], **counts}

    def post_a_burst(self):
        """Posts just enough touches for a bot, so that deleting one makes it a person again."""
        start, count = self.make.time(), limits.HUMAN_TOUCHES[1] + 1
        touch = {"user_id": "u0", "type": "touch", "channel": "search"}
        self.post_events([touch | {"id": f"b{n}", "time": start + n} for n in range(count)])

    def delete_event(self):
        self._delete("event", "/events")

    def post_journeys(self):
        bodies = self.make.journeys(self.random.randint(1, 4))
        counts = self._created_and_updated("journey", bodies)
        after, sent = self.store.posted("journey", bodies), {"journeys": list(bodies.values())}
        if answer := self.write(after, "POST", "/journeys", 201, json=sent):
            assert answer == {"ids": list(bodies), **counts}

    def convert_journey(self):
        single = [one for one in self.store.visible("journey").values() if "count" not in one]
        if single:
            journey = self.random.choice(single)
            moment = journey["touchpoints"][0]["time"] + self.random.randrange(200) * HOUR
            told = {"converted_at": moment, "value": self.make.value()}
            after = self.store.posted("journey", {journey["id"]: journey | told})
            self.write(after, "POST", f"/journeys/{journey['id']}/conversion", 200, json=told)

    def delete_journey(self):
        self._delete("journey", "/journeys")

    def import_events(self):
        events, rows = self.make.log(self.store)
        self._import("event", {one["id"]: one for one in events}, rows)

    def import_touches(self):
        bodies, rows = self.make.touches()
        self._import("journey", bodies, rows)

    def undo_import(self):
        if not self.imports:
            return
        file = self.random.choice(list(self.imports)[-4:])
        (import_id, mode), after = self.imports[file], self.store.undone(file)
        url = f"/imports/{import_id}"
        self.log.append(f"  DELETE {url}, which is {file}")
        response = self.send("DELETE", url)
        if response is None:
            self._check_all_or_nothing(after)
            response = self.ask("DELETE", url)
        elif response.status_code == 202 and self.random.random() < 0.5:
            after = self._write_meanwhile(after)
        if response.status_code == 409:
            # What it replaced is gone, so there is nothing to bring back.
            assert mode == "replace", response.text
            assert not any(row.hidden_by == file for row in self.store.rows), response.text
            return
        self.wait(lambda: self.ask("GET", url).status_code == 404, "it is undone")
        self.store = after
        del self.imports[file]

    def link(self):
        link, undone = self.make.link(self.store), self.random.random() < 0.4
        key = frozenset(link["ids"].values())
        after = self.store.posted("link", {key: link | {"undone": undone}})
        path, status = ("/links/undo", 200) if undone else ("/links", 201)
        self.write(after, "POST", path, status, json={"links": [link]})

    def erase(self):
        any_id = self.make.id(self.random.choice("uaade"))
        if after := self.store.erased(any_id):
            self.write(after, "DELETE", f"/users/{any_id}", 200)

    def change_settings(self):
        dataset = self.random.choice([self.name, self.goals])
        if dataset in self.store.settings:
            name = self.random.choice(list(SETTINGS))
            sent = changes = {name: self.random.choice(SETTINGS[name])}
        else:
            sent = {"events_of": self.name, "goal": "sign_up"}
            changes = self.store.settings[self.name] | {"goal": "sign_up"}
        after = self.store.changed(dataset, changes)
        self.write(after, "PATCH", f"/datasets/{dataset}", 200, json=sent)

    def let_jobs_run(self):
        for _ in range(10):
            self.site.work()

    def _delete(self, kind, path):
        if known := list(self.store.visible(kind)):
            key = self.random.choice(known)
            self.write(self.store.deleted(kind, {key}), "DELETE", f"{path}/{key}", 204)
            assert self.ask("GET", f"{path}/{key}").status_code == 404

    def _created_and_updated(self, kind, ids):
        updated = len(self.store.visible(kind).keys() & ids)
        return {"created": len(ids) - updated, "updated": updated}

    def _import(self, kind, bodies, rows):
        file, chance = f"file-{len(self.log)}", self.random.random
        mode = "replace" if chance() < 0.2 else "append"
        old = self.store.visible("journey") if (kind, mode) == ("journey", "append") else {}
        is_refused = any(_start(old[key]) < _start(bodies[key]) for key in old.keys() & bodies)
        if chance() < 0.07:
            touch = next(row for row in rows if row["channel"])
            rows, is_refused = [*rows, touch | {"time": "no time"}], True
        text, meanwhile = _as_csv(rows), self.random.choice([None, None, "post", "erase"])
        self.log.append(f"  POST /imports {file} {mode}\n{text}")
        asked = {"content": text.encode(), "params": {"mode": mode, "filename": file}}
        after = self.store if is_refused else self.store.imported(file, kind, bodies, mode)
        if (response := self.send("POST", "/imports", **asked)) is None:
            started = [one for one in self.listed("/imports") if one["filename"] == file]
        else:
            started = [ok(response, 202)]
            if meanwhile == "post" and mode == "append":
                after = self._write_meanwhile(after)
            elif meanwhile == "erase" and kind == "event":
                # A lone user's erasure comes to the same before the import as after it.
                after = self._write_meanwhile(after, erased=self.make.id("u"))
        for url in (f"/imports/{one['id']}" for one in started):
            self.wait(lambda url=url: ok(self.ask("GET", url))["finished_at"], "it has ended")
            done = ok(self.ask("GET", url))
            if response is None and "Send it again" in (done["error"] or ""):
                return
            assert done["status"] == ("failed" if is_refused else "ready"), done["error"]
            self.store = after
            if not is_refused:
                self.imports[file] = done["id"], mode

    def _write_meanwhile(self, after, erased=None):
        """Writes while a job runs. Returns the store after both, whose order must not matter."""
        events = [self.make.event(self.store) for _ in range(4)]
        events = [one | {"id": f"m{len(self.log)}-{n}"} for n, one in enumerate(events)]
        if erased and not (self.store.erased(erased) and after.erased(erased)):
            return after
        self.log.append(f"  meanwhile: {f'erase {erased}' if erased else json.dumps(events)}")
        pause = self.random.uniform(0, 0.05)
        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(self.site.work)
            time.sleep(pause)
            if erased:
                ok(self.ask("DELETE", f"/users/{erased}"))
                after = after.erased(erased)
            for one in [] if erased else events:
                ok(self.ask("POST", "/events", json={"events": [one]}), 201)
                after = after.posted("event", {one["id"]: _as_kept(one, in_a_file=False)})
            working.result()
        return after

    # Requests

    def send(self, method, path, dataset=None, params=(), **options):
        """Returns the response, or None if a fault has left the outcome open."""
        params = {"dataset": dataset or self.name, **dict(params)}
        try:
            response = self.site.http.request(method, path, params=params, **options)
        except httpx.TransportError:
            assert self.site.is_disturbed
            return None
        return None if response.status_code == 503 and self.site.is_disturbed else response

    def ask(self, method, path, dataset=None, **options):
        """Repeats a request until it is answered."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (response := self.send(method, path, dataset, **options)) is None:
            assert time.monotonic() < deadline, f"gave up on {method} {path}"
            time.sleep(0.05)
        return response

    def write(self, after, method, path, status, **options):
        """Makes a write that leads to the store `after`. Returns its answer, if it gets one."""
        self.log.append(f"  {method} {path} {json.dumps(options.get('json', ''))[:4000]}")
        if (response := self.send(method, path, **options)) is None:
            self._check_all_or_nothing(after)
            again = self.ask(method, path, **options)
            assert again.status_code in (status, 404), again.text
        self.store = after
        return None if response is None else ok(response, status)

    def wait(self, condition, what):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting until {what}"
            self.site.work()

    def listed(self, path, dataset=None, **params):
        items, params = [], params | {"limit": 200}
        while True:
            page = ok(self.ask("GET", path, dataset, params=params))
            items += page["items"]
            if page["next_cursor"] is None:
                return items
            params["cursor"] = page["next_cursor"]

    def report(self, dataset, **query):
        for _ in range(_PATIENCE_SECONDS // 4):
            response = self.ask("GET", "/reports/attribution", dataset, params=query)
            if response.status_code != 202:
                break
        return response

    def journeys(self, dataset, **params):
        found = self.listed("/journeys", dataset, **params)
        assert len({one["id"] for one in found}) == len(found), "a journey is listed twice"
        return {one["id"]: _plain(one) for one in found}

    # Checks

    def _check_all_or_nothing(self, after):
        self.log.append("  no answer came")
        self.counts["unanswered"] += 1
        try:
            self.check(self.store)
        except AssertionError:
            self.check(after)

    def _settle(self, dataset):
        url = f"/datasets/{dataset}"
        self.wait(lambda: not ok(self.ask("GET", url))["changing"], "it has stopped changing")

    def check(self, store, lookups=40):
        """Holds the datasets to the store, and looks up so many things of each kind."""
        # A generator of its own, or a fault would change the steps that follow it.
        chooser = random.Random(f"{self.seed} {len(self.log)}")

        def some(items):
            items = sorted(items)
            return chooser.sample(items, min(lookups, len(items)))

        for dataset in store.settings:
            self._settle(dataset)
            expected = store.journeys(dataset)
            # A report comes first, since the journeys of busy users may lag until one is made.
            report = expected and ok(self.report(dataset, method="last-touch"))
            self._check_journeys(dataset, {k: _plain(one) for k, one in expected.items()}, some)
            self._check_totals(dataset, list(expected.values()), report)
        self._check_events(store, some)

    def _check_totals(self, dataset, journeys, report):
        credit = plain_store.last_touch_credit(journeys)
        conversions, value = (sum(sums[place] for sums in credit.values()) for place in (0, 1))
        if report:
            rows = [*report["rows"], report["unattributed"] | {"key": None}]
            found = {r["key"]: [r["conversions"], r["value"]] for r in rows if r["conversions"]}
            assert found == credit, dataset
            assert report["total"] == {"conversions": conversions, "value": value}, dataset
        totals = ok(self.ask("GET", f"/datasets/{dataset}"))
        count = sum(one.get("count", 1) for one in journeys)
        assert [totals["journeys"], totals["conversions"]] == [count, conversions], dataset

    def _check_journeys(self, dataset, expected, some):
        _require_equal(self.journeys(dataset), expected, f"the journeys of {dataset}")
        for key in some(expected):
            assert _plain(ok(self.ask("GET", f"/journeys/{key}", dataset))) == expected[key]
        for name, letter in (("user_id", "u"), ("order_id", "o")):
            known = {one[name] for one in expected.values() if name in one}
            for value in some(known | {f"{letter}1"}):
                theirs = {key: one for key, one in expected.items() if one.get(name) == value}
                _require_equal(self.journeys(dataset, **{name: value}), theirs, value)

    def _check_events(self, store, some):
        events, people = store.visible("event"), People(store)
        for key in some(events):
            assert _plain(ok(self.ask("GET", f"/events/{key}"))) == _plain(events[key])
        for key in some({f"v{number}" for number in range(self.make.ids)} - events.keys()):
            assert self.ask("GET", f"/events/{key}").status_code == 404, key
        for user in some({*people.ids, *(f"{letter}1" for letter in "uade")}):
            found = self.listed("/events", user_id=user)
            theirs = {key: _plain(one) for key, one in events.items() if one["user_id"] == user}
            _require_equal({one["id"]: _plain(one) for one in found}, theirs, f"events of {user}")
            assert len(found) == len(theirs), f"an event of {user} is listed twice"
            response = self.ask("GET", f"/users/{user}")
            found = [] if response.status_code == 404 else ok(response)["items"]
            owners = {name: len(people.events[name]) for name in people.owners_of(user)}
            assert {one["user_id"]: one["events"] for one in found} == owners, user
        said = {frozenset(one["ids"].values()): one["undone"] for one in self.listed("/links")}
        assert said == {key: one["undone"] for key, one in store.visible("link").items()}

    def check_against_a_fresh_dataset(self):
        dataset = self.random.choice(list(self.store.settings))
        settings, fresh = self.store.settings[dataset], f"walk-{self.seed}-fresh-{len(self.log)}"
        self.log.append(f"{dataset} against {fresh}")
        ok(self.ask("PATCH", f"/datasets/{fresh}", json=settings))
        for link in self.store.visible("link").values():
            path = "/links/undo" if link["undone"] else "/links"
            sent = {name: value for name, value in link.items() if name != "undone"}
            assert self.ask("POST", path, fresh, json={"links": [sent]}).is_success
        for kind in ("event",) if "goal" in settings else ("event", "journey"):
            bodies = list(self.store.visible(kind).values())
            for start in range(0, len(bodies), 5000):
                sent = {f"{kind}s": bodies[start : start + 5000]}
                ok(self.ask("POST", f"/{kind}s", fresh, json=sent), 201)
        self._settle(self.name)
        self._settle(dataset)
        for query in self.random.sample(QUERIES, 2) if self.store.journeys(dataset) else ():
            ours, theirs = (self._figures(name, query) for name in (dataset, fresh))
            assert ours == pytest.approx(theirs, abs=1e-6), query
        _require_equal(self.journeys(dataset), self.journeys(fresh), "the fresh dataset's journeys")
        assert self.ask("DELETE", f"/datasets/{fresh}").status_code in (204, 404)

    def _figures(self, dataset, query):
        response = self.report(dataset, **query)
        if response.status_code == 422:
            # No journey has that feature, and then both must say so.
            return {"refused": 1}
        report = ok(response)
        figures = {"matched": report["matched_conversions"]}
        for part in (report, *report["other_methods"]):
            rows = {(row["key"], row["period"]): row for row in part["rows"]}
            for key, row in (
                rows | {name: part[name] for name in ("total", "unattributed")}
            ).items():
                for name in ("conversions", "value", "spend"):
                    figures[part["method"], key, name] = row.get(name)
        return figures


class Maker:
    """Makes data from few ids, so that they often meet."""

    def __init__(self, generator, people):
        self.random, self.people, self.ids = generator, people, 8 * people

    def id(self, letter):
        most = {"v": self.ids, "o": 3 * self.people, "j": 2 * self.people, "d": 2 * self.people}
        number = self.random.randrange(most.get(letter, self.people))
        return f"{letter}{number}" + "@example.com" * (letter == "e")

    def time(self):
        return START + self.random.randrange(240) * 8 * HOUR

    def value(self):
        return self.random.choice([5.0, 12.5, 20.0, 80.25])

    def event(self, store, whose=None):
        """Returns an event as it is posted. Some are stored ones, with other details or none."""
        chance, stored = self.random.random, list(store.visible("event").values())
        if whose is None and stored and chance() < 0.15:
            old = self.random.choice(stored)
            change = self.random.choice([{}, {"time": self.time()}, self._owner()])
            unowned = {k: v for k, v in old.items() if k not in ("user_id", "ids")}
            return (old if change.keys() <= {"time"} else unowned) | change
        event = (whose or self._owner()) | {"time": self.time()} | self._what()
        if event["type"] == "identify" and len(event.get("ids", ())) < 2:
            return self.event(store, whose)
        if whose is None and "order_id" in event and chance() < 0.25:
            event = {k: v for k, v in event.items() if k not in ("user_id", "ids")}
        return event | self._maybe(0.5, id=self.id("v"))

    def link(self, store):
        stored = [*store.visible("event").values(), *store.visible("link").values()]
        pairs = [one["ids"] for one in stored if len(one.get("ids", ())) == 2]
        ids = self._ids(*self.random.choice(["ad", "ad", "ae", "ed"]))
        ids = self.random.choice(pairs) if pairs and self.random.random() < 0.6 else ids
        return {"ids": ids} | self._maybe(0.5, time=self.time())

    def journeys(self, count):
        found = {}
        for _ in range(count):
            times = sorted({self.time() for _ in range(self.random.randint(1, 4))})
            touches = [{"channel": self.random.choice(CHANNELS), "time": at} for at in times]
            journey = {"id": self.id("j"), "user_id": self.id(self.random.choice("ua"))}
            order = {"converted_at": times[-1] + HOUR, "value": self.value()}
            journey |= {"touchpoints": touches} | self._maybe(0.5, **order)
            found[journey["id"]] = journey | self._maybe(0.15, count=3)
        return found

    def touches(self):
        """Returns journeys, and the rows of their file."""
        bodies = self.journeys(self.random.randint(1, self.people))
        rows = [
            {"journey_id": key, "user_id": one["user_id"], **touch, "count": one.get("count", 1)}
            | {name: one.get(name) for name in ("converted_at", "value")}
            for key, one in bodies.items()
            for touch in one["touchpoints"]
        ]
        self.random.shuffle(rows)
        return bodies, rows

    def log(self, store):
        """Returns events as they will be kept, and the rows of their file."""
        has_ids, has_devices = self.random.random() < 0.5, self.random.random() < 0.35

        def whose(is_first):
            if not has_devices:
                return {"user_id": self.id(self.random.choice("uua"))}
            # The column of devices is the fullest, so events are kept under them.
            ids = self._ids("d") if is_first or self.random.random() < 0.7 else self._ids("a", "d")
            return {"user_id": ids["device"], "ids": ids}

        def fits(event):
            kinds = event.get("ids", {}).keys()
            if has_devices:
                return event["user_id"][0] == "d" and {"device"} <= kinds <= {"device", "account"}
            return not kinds and event["user_id"][0] in "ua" and event["type"] != "identify"

        count = self.random.randint(1, 5 * self.people)
        first = whose(is_first=True) | {"time": self.time(), "type": "touch", "channel": "mail"}
        events = [self.event(store, whose(is_first=False)) for _ in range(count)]
        # Exports overlap.
        stored = [one for one in store.visible("event").values() if fits(one)]
        events += self.random.sample(stored, min(len(stored), count // 3))
        found = {}
        for event in [*events, first]:
            if has_ids:
                event = {"id": f"w{self.random.getrandbits(32)}"} | event
            elif event["type"] != "identify":
                event = _as_kept({k: v for k, v in event.items() if k != "id"}, in_a_file=True)
            if event["type"] != "identify" or has_ids:
                found[event["id"]] = event
        return list(found.values()), [_as_row(one, has_ids) for one in found.values()]

    def _owner(self):
        letters = self.random.choice(["u", "u", "u", "a", "a", "D", "D", "D", "AD", "AE", "ED"])
        if letters.islower():
            return {"user_id": self.id(letters)}
        return {"ids": self._ids(*letters.lower())}

    def _ids(self, *letters):
        kinds = {"a": "account", "e": "email", "d": "device"}
        return {kinds[letter]: self.id(letter) for letter in letters}

    def _what(self):
        choose, maybe = self.random.choice, self._maybe
        kind = choose(["touch"] * 10 + ["conversion"] * 4 + ["refund", "goal", "identify"])
        if kind == "touch":
            source, medium = choose(TAGS)
            origin = maybe(0.75, channel=choose(CHANNELS)) or {"source": source, "medium": medium}
            features = maybe(0.7, slot=choose(["top", "side"])) | maybe(
                0.5, seconds=choose([3, 40])
            )
            return (
                {"type": kind, **origin}
                | maybe(0.3, campaign=choose(["spring", "autumn"]))
                | maybe(0.3, cost=choose([0.5, 1.25]))
                | maybe(0.3 * bool(features), features=features)
                | maybe(0.2, context={"tier": choose(["gold", "plain"])})
            )
        if kind == "goal":
            return {"type": "conversion", "goal": "sign_up"}
        if kind == "identify":
            return {"type": kind}
        value = maybe(1 if kind == "conversion" else 0.7, value=self.value())
        return {"type": kind} | value | maybe(0.8, order_id=self.id("o"))

    def _maybe(self, chance, **fields):
        return fields if self.random.random() < chance else {}


def _as_kept(event, in_a_file):
    """Returns the event with the user that it is kept under, and its id."""
    ids = event.get("ids", {})
    user = event.get("user_id") or ids.get("device") or ids.get("email")
    event = event | {"user_id": user or f"order {event['order_id']}"}
    return {"id": plain_store.id_of(event, in_a_file)} | event


def _as_row(event, has_id):
    row = {"event_id": event["id"]} if has_id else {}
    if ids := event.get("ids"):
        row |= {"device_id": ids["device"], "account_id": ids.get("account")}
    else:
        row |= {"user_id": event["user_id"]}
    row |= {"time": event["time"], "type": event.get("goal", event["type"])}
    for name in ("channel", "source", "medium", "campaign", "cost", "value", "order_id"):
        row[name] = event.get(name)
    for group in ("features", "context"):
        row |= {f"{group}.{name}": value for name, value in event.get(group, {}).items()}
    return row


def _as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _start(journey):
    return journey["touchpoints"][0]["time"]


def _plain(body):
    """Returns an event or a journey with times in seconds, and without what goes without saying."""
    found = {}
    for name, value in body.items():
        if name in ("time", "converted_at") and isinstance(value, str):
            value = datetime.fromisoformat(value).timestamp()
        if value not in (None, {}) and (name, value) != ("count", 1):
            found[name] = [_plain(one) for one in value] if name == "touchpoints" else value
    if "touchpoints" in body:
        found.setdefault("converted", "converted_at" in found)
    return found


def _require_equal(found, expected, what):
    differing = [key for key in sorted({*found, *expected}) if found.get(key) != expected.get(key)]
    told = [f"{key}\n  is {found.get(key)}\n  not {expected.get(key)}" for key in differing[:4]]
    assert not differing, "\n".join([f"{len(differing)} differ in {what}:", *told])
