"""Training on samples. The limits are lowered, so that a small dataset is over them."""

from collections import Counter

import numpy as np
import pytest

from swanpath.domain.journey import DAY
from swanpath.domain.training import TrainingConfig
from swanpath.storage import datasets, samples
from swanpath.training.snapshot import Snapshot
from tests.support.api import ok, send, sqlite_only, train
from tests.support.data import END, START, late_market, market, path, timed, true_probability
from tests.support.events import order, post, touch


def read(service, since=None, **settings):
    with service.database.read() as session:
        dataset_pk = datasets.get(session, "default").pk
        return samples.read(session, dataset_pk, TrainingConfig(**settings), since)


def test_a_sample_keeps_the_converters_and_stands_for_all(client, service, monkeypatch):
    sent = [{k: v for k, v in one.items() if k != "user_id"} for one in market(4000)]
    send(client, sent)
    whole = read(service)
    assert (whole.sampled, len(whole.table)) == (None, 4000)
    monkeypatch.setattr(samples, "MOST_BYTES", 1.6e6)
    data = read(service)
    table, conversions = data.table, whole.table.converted.sum()
    assert data.sampled.journeys == len(table) < 2000
    assert data.sampled.conversions == table.counts[table.converted].sum() == conversions
    assert table.counts.sum() == pytest.approx(4000, rel=0.01)
    assert table.counts @ table.lengths == pytest.approx(whole.table.lengths.sum(), rel=0.04)
    # A journey that stands for several must not be both learned from and held out.
    snapshot = Snapshot.of(table, TrainingConfig(), data.sampled)
    assert not (snapshot.held_out * snapshot.training).any()
    assert Snapshot.from_bytes(snapshot.to_bytes()).sampled == data.sampled


@sqlite_only
def test_a_row_of_many_journeys_is_never_left_to_chance(client, service, monkeypatch):
    large = [path("a", id=f"large{n}", count=300) for n in range(10)]
    send(client, large + [path("b", id=str(n)) for n in range(3000)])
    monkeypatch.setattr(samples, "MOST_BYTES", 2e5)
    table = read(service).table
    assert table.counts[~table.has_user].tolist() == [300] * 10
    assert len(table) < 400
    assert table.counts.sum() == pytest.approx(6000, rel=0.01)


@sqlite_only
def test_an_update_reads_all_that_is_new(client, service, monkeypatch):
    send(client, late_market(4000))
    since, whole = END - DAY, read(service, as_of=END).table
    monkeypatch.setattr(samples, "MOST_BYTES", 8e5)
    table = read(service, since, as_of=END).table
    assert len(table) < 1100
    assert (table.last_touch_times > since).sum() == (whole.last_touch_times > since).sum() > 100
    assert table.counts.sum() == pytest.approx(4000, rel=0.02)


def test_timelines_are_whole_and_favour_no_one_for_many_journeys(client, service, monkeypatch):
    events = []
    for number in range(1600):
        # A quarter each order once, order four times, come once, and come in four spells.
        buys, spells, user = number % 4 < 2, 1 + 3 * (number % 2), f"u{number}"
        events += [touch("ad", 100 * spell, user) for spell in range(spells)]
        events += [order(100 * spell + 1, user) for spell in range(spells * buys)]
    post(client, *events)
    monkeypatch.setattr(samples, "MOST_TOUCHES", 1200)
    data = read(service, as_of=START + 400 * DAY, controls_asked="auto")
    lines = data.timelines
    touches = np.bincount(lines.people)
    orders = np.bincount(lines.buyers, minlength=len(touches))
    kinds = Counter(zip(touches.tolist(), orders.tolist(), strict=True))
    assert set(kinds) == {(1, 1), (4, 4), (1, 0), (4, 0)}
    assert 0.7 < kinds[4, 4] / kinds[1, 1] < 1.4
    assert 0.7 < kinds[4, 0] / kinds[1, 0] < 1.4
    assert touches.sum() < 1400
    assert data.sampled.people == len(touches)


@sqlite_only
def test_a_model_from_a_sample_is_on_the_real_scale_and_says_so(client, monkeypatch):
    send(client, market(8000))
    monkeypatch.setattr(samples, "MOST_BYTES", 2e6)
    model = train(client, epochs=6)
    checks = {check["name"]: check["message"] for check in model["checks"]}
    assert "weighted sample" in checks["sample"]
    assert model["metrics"]["predicted_over_actual"] == pytest.approx(1, abs=0.1)
    channels = ("strong", "weak", "strong")
    (result,) = ok(client.post("/attribute", json={"journeys": [timed(*channels)]}))["results"]
    assert result["probability"] == pytest.approx(true_probability(channels), rel=0.2)
