import gzip
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from swanpath.cli.main import app
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market
from tests.support.data import parsed, trained
from tests.support.reports import column, report, sections


@pytest.mark.parametrize("kind", MarketKind)
def test_the_truth_accounts_for_the_conversions(kind):
    market = Market(kind, 10_000, seed=3)
    journeys, truth = parsed(market.journeys()), market.truth()
    expected = sum(truth.channel_conversions.values()) + truth.baseline_conversions
    assert expected == pytest.approx(market.probabilities.sum(), abs=0.01)
    seen = sum(journey.converted for journey in journeys)
    assert seen == pytest.approx(
        expected, abs=0.07 * expected * (kind == "late") + 3 * expected**0.5
    )
    assert truth.channel_share["retargeting"] == 0
    assert all(journey.eligible_touches() == journey.touches != [] for journey in journeys)
    assert any(journey.context for journey in journeys) == (kind == "targeted")


def test_late_conversions_are_missing_near_the_end():
    market = Market(MarketKind.LATE, 20_000, seed=3)
    journeys = parsed(market.journeys())
    ends = np.array([journey.touches[-1].time for journey in journeys])
    recent, converted = ends > ends.max() - 3 * 86_400, np.array([j.converted for j in journeys])
    assert converted[recent].sum() < 0.7 * market.probabilities[recent].sum()


@pytest.mark.parametrize("kind", [MarketKind.TARGETED, MarketKind.STREAMING])
def test_incremental_credit_is_far_closer_to_the_truth_than_the_rules(kind):
    market = Market(kind, 30_000, seed=0)
    journeys, truth = list(market.journeys()), market.truth().channel_share
    model = trained(journeys, members_only=True, members=2)

    def misplaced(section):
        credit = column(section)
        return sum(abs(credit[name] / sum(credit.values()) - truth[name]) for name in truth) / 2

    ours, *others = map(
        misplaced, sections(report(journeys, "incremental,markov,last-touch", model))
    )
    assert ours < min(others) / 2


def test_the_command_writes_the_same_market_for_a_seed_and_overwrites_nothing(tmp_path):
    def simulate(name):
        return CliRunner().invoke(app, ["simulate", str(tmp_path / name), "--journeys", "200"])

    assert sum(json.loads(simulate("a.jsonl").output)["channel_share"].values()) == pytest.approx(
        1, abs=1e-4
    )
    simulate("b.jsonl.gz")
    text = (tmp_path / "a.jsonl").read_bytes()
    assert gzip.decompress((tmp_path / "b.jsonl.gz").read_bytes()) == text
    assert len(parsed(map(json.loads, text.splitlines()))) == 200
    assert "exists" in str(simulate("a.jsonl").exception)
