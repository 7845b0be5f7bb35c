"""Data for the tests of the pages, and a reader of what a page shows."""

import json
from html.parser import HTMLParser

import numpy as np
from scipy.special import expit

from tests.support.data import START

SCRIPT, LINK = "<script>alert(1)</script>", '<a href="/x">y</a>'
# Each is markup to HTML, to a terminal or to plotly.js. The last has no effect.
EFFECTS = {SCRIPT: 1.3, "[bold]x": 0.7, "<b>x</b>": 0.4, LINK: 0.2, "%{x} &amp;": 0.0}
NAMES = list(EFFECTS)
USELESS = NAMES[-1]


def shop(size, campaigns=4):
    """With times, costs, campaigns and values. The first journey has every channel once."""
    rng, journeys = np.random.default_rng(0), []
    for number in range(size):
        drawn = rng.choice(NAMES, rng.integers(1, 6)).tolist() + [USELESS] * (number % 3 > 0)
        channels, first = drawn if number else NAMES, START + 1800 * number
        touches = [
            {
                "channel": channel,
                "time": first + 3600 * place,
                "campaign": f"sale_{rng.integers(campaigns):03}",
                "cost": 0.5,
            }
            for place, channel in enumerate(channels)
        ]
        journey = {"id": f"j/{number}", "touchpoints": touches}
        if not number or rng.random() < expit(-3 + sum(EFFECTS[name] for name in channels)):
            delay = 1 + int(rng.exponential(3600))
            journey |= {"converted_at": touches[-1]["time"] + delay, "value": 40 + number % 20}
        journeys.append(journey)
    return journeys


class Page(HTMLParser):
    """`tables` and `figures` go by their labels for screen readers; a table's rows by their
    first cells."""

    def __init__(self, response, status=200):
        super().__init__()
        assert response.status_code == status, response.text
        self.elements, self.tables, self.figures, self._pieces = [], {}, {}, []
        self.feed(response.text)
        self.text = self._since(0)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.elements.append((tag, given))
        if tag in ("small", "td", "dd"):
            self._pieces.append(" ")
        if "data-figure" in given:
            self.figures[given["aria-label"]] = json.loads(given["data-figure"])
        elif given.get("role") == "region":
            self._table = self.tables[given["aria-label"]] = {}
        elif tag == "tr":
            self._cells = []
        elif tag in ("th", "td", "h1"):
            self._start = len(self._pieces)

    def handle_endtag(self, tag):
        if tag in ("th", "td"):
            self._cells.append(self._since(self._start))
        elif tag == "tr":
            self._table[self._cells[0]] = self._cells[1:]
        elif tag == "h1":
            self.heading = self._since(self._start)

    def handle_data(self, data):
        self._pieces.append(data)

    def figure(self, words):
        return next((one for label, one in self.figures.items() if words in label), None)

    def values(self, attribute):
        return [given[attribute] for _, given in self.elements if attribute in given]

    def _since(self, start):
        return " ".join("".join(self._pieces[start:]).split())


def visit(client, page, /, **query):
    return Page(client.get(f"/ui/{page}", params=query))


def submit(client, action, fields=None, file=None, **query):
    files = file and {"file": ("log.csv", file.encode())}
    return Page(client.post(f"/ui/{action}", data=fields, files=files, params=query))
