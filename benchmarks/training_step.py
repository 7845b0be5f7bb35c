"""One training step, packed against padded, with the same weights and batch on one core."""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from torch.profiler import profile

from benchmarks import baseline
from swanpath.model.ensemble import prepare_device
from swanpath.nn.batch import Batch, Inputs
from swanpath.nn.layers import Initialiser
from swanpath.nn.losses import log_loss
from swanpath.nn.swan import PaperSwan
from swanpath.training.learner import Learner
from swanpath.training.optimisers import Adam, Group

JOURNEYS, WIDTH, MEAN_LENGTH = baseline.BATCH_SIZE, 12, 5.7
ROUNDS, STEPS_PER_ROUND = 25, 20


def milliseconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(STEPS_PER_ROUND):
        step()
    return 1000 * (time.perf_counter() - start) / STEPS_PER_ROUND


def random_batch() -> Batch:
    drawn = 2 + np.random.default_rng(0).geometric(1 / (MEAN_LENGTH - 2), JOURNEYS)
    lengths = torch.tensor(drawn.clip(max=baseline.LONGEST))
    total = int(lengths.sum())
    touches = Inputs(Inputs.none(total).tokens, torch.rand(WIDTH, total))
    return Batch(touches, Inputs.none(total), torch.zeros(total), Inputs.none(JOURNEYS), lengths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="list the packed step's operations")
    options = parser.parse_args()
    prepare_device("cpu")
    batch, labels = random_batch(), (torch.arange(JOURNEYS) < JOURNEYS // 2).float()
    inputs, padding = baseline.padded(batch)

    packed = PaperSwan(WIDTH, Initialiser(1, seed=0))
    packed.output.data.abs_()  # A dead ReLU would make the comparison below empty.
    padded = baseline.PaddedSwan(packed)
    torch.testing.assert_close(packed(batch)[0], padded(inputs, padding))
    learner, packed_adam = Learner(packed), Adam([Group(list(packed.parameters()), 5e-3)])
    padded_adam = baseline.optimiser(padded)
    rows = torch.arange(JOURNEYS)  # Both gather their batch, as a training loop must.

    def padded_step() -> None:
        baseline.step(padded, padded_adam, inputs[rows], padding[rows], labels)

    def packed_step() -> None:
        learner.step(packed_adam, batch.take(rows), lambda logits, _: log_loss(logits, labels))

    # In turns, so that a busy machine slows both alike.
    rounds = [(milliseconds(padded_step), milliseconds(packed_step)) for _ in range(ROUNDS)]
    slow, fast = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"A step on {JOURNEYS} journeys of {batch.lengths.float().mean():.1f} touches")
    print(f"padded {slow:.1f} ms, packed {fast:.1f} ms: {slow / fast:.1f} times as fast")
    if options.profile:
        with profile() as operations:
            milliseconds(packed_step)
        print(operations.key_averages().table(sort_by="self_cpu_time_total", row_limit=20))


if __name__ == "__main__":
    main()
