from dataclasses import replace

import numpy as np
import pytest

from swanpath.columnar.hashing import fixed_uniform, hash_text
from swanpath.columnar.table import tabulate
from swanpath.domain.errors import InvalidInput
from swanpath.domain.training import TrainingConfig
from swanpath.training import sampling
from swanpath.training.snapshot import Snapshot
from swanpath.training.trainer import Trainer, own_counts
from tests.support.data import CPU, market, parsed, path


def held_out(journeys):
    return sampling.held_out_counts(tabulate(parsed(journeys)))


def test_a_fifth_of_the_users_is_held_out_whole():
    held = held_out(market(10_000)).reshape(-1, 2)
    assert (held[:, 0] == held[:, 1]).all()
    assert held.mean() == pytest.approx(0.2, abs=0.02)


def test_who_is_held_out_never_changes():
    """Stored models rely on these values."""
    assert np.flatnonzero(held_out([path("a", id=f"j{n}") for n in range(20)])).tolist() == [
        10,
        14,
        15,
        18,
    ]
    assert hash_text("swanpath") == 16593557869601985086
    assert fixed_uniform((2,), "swanpath").tolist() == [0.9967668222936329, 0.10261813952258081]


def test_a_row_of_many_journeys_is_split_in_proportion():
    counts = np.array([1e6, 5000.5, 1e12])
    held = held_out([path("a", id=str(count), count=count) for count in counts.tolist()])
    assert held / counts == pytest.approx(0.2, abs=0.02)


def test_small_and_fractional_counts_are_held_out_a_fifth_on_average():
    for count in (0.3, 1.5, 2):
        held = held_out([path("a", id=str(n), count=count) for n in range(5000)])
        assert held.mean() / count == pytest.approx(0.2, abs=0.02)


def test_a_draw_is_exact_in_size_and_follows_the_counts():
    sample = sampling.Sample(np.array([4, 7, 9]), np.array([9000.0, 900.0, 100.0]))
    rows = sampling.shuffled(sample, 1000, np.random.default_rng(0))
    assert np.bincount(rows)[[4, 7, 9]].tolist() == [900, 90, 10]


def test_thinning_keeps_the_total_of_each_class():
    rng = np.random.default_rng(0)
    converted, counts = rng.random(5000) < 0.3, rng.uniform(0.5, 9, 5000)
    sample = sampling.thin(converted, counts, 200, rng)
    assert len(sample.rows) <= 400
    assert sample.total == pytest.approx(counts.sum())
    assert sample.counts[converted[sample.rows]].sum() == pytest.approx(counts[converted].sum())


def test_each_paper_member_has_all_converters_and_its_own_equal_number_of_others():
    config = TrainingConfig(preset="paper")
    snapshot = Snapshot.freeze(parsed(market(3000)), config)
    assert snapshot.table.lengths.min() == 3
    first, second = (Trainer(snapshot, config, n, CPU, lambda: None).classes for n in (0, 1))
    converters = np.flatnonzero(snapshot.table.converted & (snapshot.held_out == 0))
    assert sorted(first[0].rows) == sorted(second[0].rows) == converters.tolist()
    assert len(first[1].rows) == len(second[1].rows) == len(converters)
    assert set(first[1].rows) != set(second[1].rows)
    assert not snapshot.held_out[first[1].rows].any()


def test_tuned_members_differ_in_their_converters_and_never_get_a_held_out_user():
    config = TrainingConfig()
    snapshot = Snapshot.freeze(parsed(market(3000)), config)
    first, second = (own_counts(snapshot, config, number) for number in (0, 1))
    assert (first != second)[snapshot.table.converted].any()
    assert (first != own_counts(snapshot, replace(config, seed=1), 0)).any()
    assert not (first + second)[snapshot.held_out > 0].any()


def test_conversions_of_a_single_user_are_refused():
    journeys = [path("a", id=f"c{n}", user_id="one", converted=True) for n in range(50)]
    journeys += [path("a", id=f"n{n}") for n in range(50)]
    with pytest.raises(InvalidInput, match="more users"):
        Snapshot.freeze(parsed(journeys), TrainingConfig())
