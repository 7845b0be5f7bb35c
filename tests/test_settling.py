"""A model that is not told how many members to have."""

from dataclasses import replace

from swanpath.attribution.settling import members_needed
from swanpath.domain.training import FIRST_MEMBERS, TrainingConfig, config_for
from swanpath.training.members import train_member
from swanpath.training.snapshot import Snapshot
from tests.support.api import ok, run_jobs, send, sqlite_only, train
from tests.support.data import CPU, market, parsed


def test_it_settles_only_if_it_has_credit_and_is_not_told():
    assert config_for("ensemble-swan").settling
    assert not config_for("ensemble-swan", members=TrainingConfig.members).settling
    assert not config_for("ensemble-swan", preset="paper").settling


def test_members_that_agree_are_enough_and_less_data_needs_more():
    config, needed = TrainingConfig(members=500, epochs=5), []
    for size in (8000, 600):
        snapshot = Snapshot.freeze(parsed(market(size)), config)
        first = [train_member(snapshot, config, n, CPU).weights for n in range(6)]
        needed.append(members_needed(snapshot, first, CPU))
    assert 6 <= 2 * needed[0] < needed[1]
    assert members_needed(snapshot, first[:1] * 6, CPU) == 6
    assert members_needed(replace(snapshot, config=replace(config, members=7)), first, CPU) == 7


@sqlite_only
def test_it_is_the_model_that_asking_for_that_many_gives(client, service):
    send(client, market(2000))
    settings = {"epochs": 1, "dropout_passes": 50}
    started = ok(client.post("/models", json=settings), 202)
    assert started["config"]["members"] == TrainingConfig.members
    run_jobs(service)
    settled = ok(client.get(f"/models/{started['id']}"))
    members = settled["config"]["members"]
    assert FIRST_MEMBERS <= members < TrainingConfig.members
    assert sum(settled["workers"].values()) == members + 1
    assert train(client, members=members, **settings)["metrics"] == settled["metrics"]
