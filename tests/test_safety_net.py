"""Every kind of write, in a seeded order, held to a plain model and to a fresh dataset.

WALK_SEEDS=0-50, WALK_STEPS=200 and WALK_PEOPLE=40 lengthen the search, or repeat one seed.
Odd seeds run with shrunken limits.
"""

import os

import pytest

from swanpath.domain import limits
from tests.support.api import shrink_store
from tests.support.walk import InProcess, Walk

_FIRST, _, _LAST = os.environ.get("WALK_SEEDS", "1").partition("-")
SEEDS = range(int(_FIRST), int(_LAST or _FIRST) + 1)
STEPS = int(os.environ.get("WALK_STEPS", "25"))
PEOPLE = int(os.environ.get("WALK_PEOPLE", "3"))


def shrink_limits(monkeypatch):
    """Makes a small dataset take the paths of a large one."""
    monkeypatch.setattr(limits, "HUMAN_TOUCHES", {1: 12})
    shrink_store(monkeypatch)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_order_of_writes_leaves_what_a_plain_model_says(client, service, seed, monkeypatch):
    if "WALK_SEEDS" not in os.environ:
        # Two short walks find more than the same one twice.
        seed += service.database.is_sqlite
    if seed % 2:
        shrink_limits(monkeypatch)
    Walk(InProcess(client), seed, PEOPLE).run(STEPS)
