"""How soon 50 members reach the held-out AUC of the thesis's way, on one core.

A few members of the baseline are timed, and their time is scaled to 50. Both sides learn from the
same journeys of 3 to 20 touches, and neither's time includes reading them.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks import baseline
from benchmarks.criteo import read_journeys
from swanpath.attribution.settling import members_needed
from swanpath.columnar.table import JourneyTable
from swanpath.domain.training import FIRST_MEMBERS, TrainingConfig
from swanpath.model.ensemble import Networks, prepare_device
from swanpath.schemas.journeys import JourneyIn
from swanpath.simulate.kinds import MarketKind
from swanpath.simulate.market import Market
from swanpath.training.members import train_member
from swanpath.training.snapshot import Snapshot, training_table

DEFAULT, PAPER = TrainingConfig(), TrainingConfig(preset="paper")


def of_baseline(table: JourneyTable, timed: int) -> tuple[float, float]:
    """The seconds of one member, and the AUC of those that were timed."""
    snapshot = Snapshot.of(table, PAPER)
    held, labels = torch.tensor(snapshot.held_out > 0), torch.tensor(table.converted).float()
    inputs, padding = baseline.padded(snapshot.encoder.encode(table))
    training, seconds, predictions = (inputs[~held], padding[~held], labels[~held]), 0.0, []
    for seed in range(timed):
        torch.manual_seed(seed)
        network = baseline.PaddedSwan(snapshot.encoder.new_network(seed=seed))
        network.output.data.abs_()  # So that no member is lost to a dead ReLU.
        start = time.perf_counter()
        baseline.train(network, *training)
        seconds += time.perf_counter() - start
        predictions.append(network(inputs[held], padding[held]).detach().sigmoid())
    return seconds / timed, roc_auc_score(labels[held], torch.stack(predictions).mean(0))


def of_ours(table: JourneyTable, config: TrainingConfig) -> tuple[float, float]:
    """The seconds of all members, and their AUC."""
    snapshot, cpu = Snapshot.of(table, config), prepare_device("cpu")
    start = time.perf_counter()
    weights = []
    while len(weights) < config.members:
        weights.append(train_member(snapshot, config, len(weights), cpu).weights)
        if config.settling and len(weights) == FIRST_MEMBERS:
            config = config.settled_at(members_needed(snapshot, weights, cpu))
            print(f"the credit settles at {config.members} members")
    seconds = time.perf_counter() - start
    held = table.take(np.flatnonzero(snapshot.held_out))
    logits = Networks(config, snapshot.encoder, weights, cpu).member_logits(held)
    return seconds, roc_auc_score(held.converted, expit(logits).mean(0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--criteo", type=Path, help="by default, a simulated market")
    parser.add_argument("--timed", type=int, default=3, help="members of the baseline")
    options = parser.parse_args()
    sent = (
        read_journeys(options.criteo, split=1)
        if options.criteo
        else Market(MarketKind.ADDITIVE, 100_000, seed=1).journeys()
    )
    table = training_table((JourneyIn(**journey).to_journey() for journey in sent), PAPER)
    prepare_device("cpu")
    each, goal = of_baseline(table, options.timed)
    slow = each * DEFAULT.members
    print(f"baseline: {each:.1f} s a member, so {slow:.0f} s; AUC {goal:.3f}", flush=True)

    def reaches_it(name: str, config: TrainingConfig) -> bool:
        seconds, auc = of_ours(table, config)
        print(f"{name}: {seconds:.1f} s, {slow / seconds:.1f} times as fast; AUC {auc:.3f}")
        return auc >= goal

    for epochs in (1, 2, 4, 8):
        if reaches_it(f"tuned, epochs = {epochs}", replace(DEFAULT, epochs=epochs)):
            break
    reaches_it("tuned, until it stops", DEFAULT)
    reaches_it("the default, with as many members as it needs", replace(DEFAULT, settling=True))


if __name__ == "__main__":
    main()
