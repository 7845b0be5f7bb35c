"""The credit that each method misplaces on markets whose truth is known.

That is half the summed absolute error of the channels' shares, with negative shares kept.
"""

import argparse
import gzip
import json
import multiprocessing
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any, get_args

from swanpath.attribution.scoring import Scorer
from swanpath.columnar.partition import Partition
from swanpath.columnar.scope import ReportData
from swanpath.diagnostics.checks import run_checks
from swanpath.domain.training import TrainingConfig, chosen_loss
from swanpath.model.ensemble import prepare_device
from swanpath.reports.building import ReportModel, build_report
from swanpath.reports.sums import sum_up
from swanpath.runtime.settings import SINGLE_THREADED
from swanpath.schemas.journeys import JourneyIn
from swanpath.schemas.reports import Method, MethodReport, ReportQuery
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market
from swanpath.training.assembly import assemble
from swanpath.training.members import train_member
from swanpath.training.snapshot import Snapshot

METHODS = list(get_args(Method))
KINDS = ("additive", "synergy", "targeted", "streaming")
USELESS = "retargeting"


@dataclass(frozen=True)
class Case:
    kind: str
    source: int | Path  # a seed of the simulator, or a folder of markets
    members: int
    loss: str
    as_paths: bool = False
    interactions: bool = False

    @property
    def name(self) -> str:
        source = "file" if isinstance(self.source, Path) else self.source
        return f"{self.kind}{' paths' if self.as_paths else ''} {source}"


@dataclass(frozen=True)
class Outcome:
    misplaced: list[float]
    useless_share: float
    baseline_error: float
    covered: list[bool]  # empty where only the true shares are known
    flagged: list[str]


def load(case: Case) -> tuple[Iterable[dict[str, Any]], dict[str, Any]]:
    if isinstance(case.source, int):
        market = Market(MarketKind(case.kind), 100_000, case.source)
        return market.journeys(), vars(market.truth())
    with gzip.open(case.source / f"{case.kind}.jsonl.gz") as file:
        journeys = [json.loads(line) for line in file]
    return journeys, json.loads((case.source / "truth.json").read_text())[case.kind]


def path_table(journeys: Iterable[dict[str, Any]]) -> Iterable[dict[str, Any]]:
    paths = Counter(
        (tuple(t["channel"] for t in j["touchpoints"]), j["converted"]) for j in journeys
    )
    for number, ((path, converted), count) in enumerate(paths.items()):
        touches = [{"channel": channel} for channel in path]
        yield {"id": str(number), "touchpoints": touches, "converted": converted, "count": count}


def shares_of(section: MethodReport) -> dict[str | None, float]:
    total = sum(row.conversions for row in section.rows)
    return {row.key: row.conversions / total for row in section.rows}


def run(case: Case) -> Outcome:
    sent, truth = load(case)
    journeys = [JourneyIn(**j).to_journey() for j in (path_table(sent) if case.as_paths else sent)]
    # As a request would settle them.
    times = [time for j in journeys for time in (j.converted_at, j.touches[-1].time) if time]
    has_delays = any(j.converted_at and j.touches[-1].time for j in journeys)
    loss, as_of = (
        chosen_loss(case.loss if has_delays else "auto", has_delays),
        max(times, default=None),
    )
    config, device = (
        TrainingConfig(
            members=case.members, loss=loss, as_of=as_of, interactions=case.interactions
        ),
        prepare_device("cpu"),
    )
    snapshot, partition = Snapshot.freeze(journeys, config), Partition.of(enumerate(journeys))
    members = [train_member(snapshot, config, number, device) for number in range(config.networks)]
    model = assemble(snapshot, config, [member.weights for member in members], device)
    checks = run_checks(snapshot, model, [member.history.dead for member in members], None, None)

    query = ReportQuery(method=METHODS, top_paths=0, timezone="UTC")
    data = ReportData(lambda: [partition], [], partition.span, str)
    sums = sum_up(data, query, Scorer("", model))
    report = build_report(sums, query, "UTC", ReportModel("", config, []), complete_to=0)
    true_conversions = truth.get("channel_conversions", {})
    return Outcome(
        misplaced=[
            sum(abs(share - truth["channel_share"][key]) for key, share in shares_of(s).items()) / 2
            for s in (report, *report.other_methods)
        ],
        useless_share=shares_of(report)[USELESS],
        baseline_error=report.baseline.conversions / report.total.conversions
        - truth["baseline_share"],
        covered=[
            row.conversions_interval[0] <= true_conversions[row.key] <= row.conversions_interval[1]
            for row in report.rows
            if true_conversions
        ],
        # `skill` needs the held-out metrics, which are not measured here.
        flagged=[
            f"{c.name}: {c.status}" for c in checks if c.status != "pass" and c.name != "skill"
        ],
    )


def show(name: str, outcomes: list[Outcome]) -> None:
    misplaced = [
        f"{mean(column):.1%}" for column in zip(*(o.misplaced for o in outcomes), strict=True)
    ]
    covered = [held for outcome in outcomes for held in outcome.covered]
    cells = [
        *misplaced,
        f"{mean(outcome.useless_share for outcome in outcomes):+.1%}",
        f"{mean(outcome.baseline_error for outcome in outcomes):+.3f}",
        f"{sum(covered)}/{len(covered)}",
        ", ".join(sorted({flag for outcome in outcomes for flag in outcome.flagged})),
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=Path, help="a folder of KIND.jsonl.gz, with truth.json")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--members", type=int, default=TrainingConfig().members)
    parser.add_argument("--loss", default="auto")
    parser.add_argument("--interactions", action="store_true", help="force the journey layer on")
    parser.add_argument("--paths", action="store_true", help="as path tables, with no times")
    options = parser.parse_args()
    sources = [*filter(None, [options.markets]), *options.seeds]
    case_of = partial(
        Case,
        members=options.members,
        loss=options.loss,
        as_paths=options.paths,
        interactions=options.interactions,
    )
    fair = [case_of(kind, source) for source in sources for kind in KINDS]
    seed = options.seeds[0]
    unfair = [case_of("confounded", seed), case_of("streaming", seed, as_paths=True)]

    print(f"| market | {' | '.join(METHODS)} | useless | baseline error | covered | checks |")
    os.environ.update(SINGLE_THREADED)
    outcomes = {}
    with multiprocessing.get_context("spawn").Pool() as pool:
        for case, outcome in zip(fair + unfair, pool.imap(run, fair + unfair), strict=True):
            outcomes[case] = outcome
            show(case.name, [outcome])
    for kind in KINDS:
        show(f"mean, {kind}", [outcomes[case] for case in fair if case.kind == kind])
    show("mean of the four kinds", [outcomes[case] for case in fair])
    print(f"worst for incremental: {max(outcomes[case].misplaced[0] for case in fair):.1%}")


if __name__ == "__main__":
    main()
