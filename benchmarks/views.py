"""How much credit goes to impressions that do nothing, in a channel whose clicks work."""

import argparse
from statistics import mean

import numpy as np
import polars as pl

from benchmarks.shops import CHEAP, data_of, journeys_of, scorer_of
from swanpath.columnar.partition import Partition
from swanpath.reports.sums import sum_up
from swanpath.schemas.reports import ReportQuery
from swanpath.simulate.kinds import ShopTrait
from swanpath.simulate.shop import Shop

_VIEWS_A_CLICK = 5


def with_useless_views(log: pl.DataFrame, channel: str, seed: int) -> pl.DataFrame:
    """Its touches become clicks. Each follows an impression by seconds, and their people see more
    impressions at other times."""
    rng, clicks = np.random.default_rng(seed), log.filter(channel=channel)
    others = clicks.sample((_VIEWS_A_CLICK - 1) * len(clicks), with_replacement=True, seed=seed)
    others = others.with_columns(
        time=rng.integers(log["time"].min(), log["time"].max(), len(others))
    )
    views = pl.concat([clicks.with_columns(pl.col("time") - 5), others])
    kinds = pl.when(pl.col("channel") == channel).then(pl.lit("click"))
    views = views.with_columns(kind=pl.lit("impression"), cost=0.0)
    return pl.concat([log.with_columns(kind=kinds), views])


def with_working_views(log: pl.DataFrame, channel: str, seed: int) -> pl.DataFrame:
    """Half of its touches are called impressions, and work as well as the others."""
    kinds = pl.Series(np.random.default_rng(seed).choice(["click", "impression"], len(log)))
    return log.with_columns(kind=pl.when(pl.col("channel") == channel).then(kinds))


def share_of_views(traits: str, people: int, seed: int, they_work: bool) -> float:
    shop = Shop([ShopTrait(one) for one in traits.split(",") if one], people, seed)
    caused = shop.truth().caused
    channel = max(caused, key=caused.get)
    with_views = with_working_views if they_work else with_useless_views
    journeys = list(journeys_of(with_views(shop.events(), channel, seed)))
    query = ReportQuery(by="kind", channel=[channel], top_paths=0, timezone="UTC")
    sums = sum_up(
        data_of(Partition.of(enumerate(journeys))), query, scorer_of(journeys, CHEAP), False
    )
    earned = zip(sums.keys, sums.credit["incremental"].sums[0], strict=False)
    credit = {key.name: one for key, one in earned if not key.is_filtered_out}
    told = f"clicks {credit['click']:.0f}, views {credit['impression']:.0f}"
    print(f"{traits or 'plain'} {seed}: {channel} caused {caused[channel]:.0f}; {told}", flush=True)
    return credit["impression"] / sum(credit.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=40_000)
    parser.add_argument("--traits", nargs="+", default=["", "active", "sale", "seasons"])
    parser.add_argument("--seed", type=int, default=1, help="of the first shop")
    parser.add_argument("--work", action="store_true", help="views that earn half of the credit")
    options = parser.parse_args()
    cases = enumerate(options.traits, options.seed)
    shares = [share_of_views(one, options.people, seed, options.work) for seed, one in cases]
    print(f"Views get {mean(shares):.1%} of the channel's credit, and at most {max(shares):.1%}.")


if __name__ == "__main__":
    main()
