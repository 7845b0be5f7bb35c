"""One training step against the thesis's padded way, on the same batch and one core.

The default network has the thesis's width, and does more: it embeds the inputs and the ages.
"""

import argparse
import cProfile
import pstats
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks import baseline
from swanpath.model.encoder import PIECES
from swanpath.model.ensemble import prepare_device
from swanpath.nn.batch import Batch, Inputs, InputSizes
from swanpath.nn.compiled.packed import Packed
from swanpath.nn.layers import Initialiser
from swanpath.nn.swan import PaperSwan, TunedSwan
from swanpath.training.fitting import Course, TorchFit, start_fit
from swanpath.training.learner import Learner, Objective
from swanpath.training.optimisers import Adam, Group

JOURNEYS, WIDTH, MEAN_LENGTH = baseline.BATCH_SIZE, 12, 5.7
ROUNDS, STEPS_PER_ROUND = 25, 20


def milliseconds(step: Callable[[], object]) -> float:
    start = time.process_time()
    for _ in range(STEPS_PER_ROUND):
        step()
    return 1000 * (time.process_time() - start) / STEPS_PER_ROUND


def random_batch() -> Batch:
    drawn = 2 + np.random.default_rng(0).geometric(1 / (MEAN_LENGTH - 2), JOURNEYS)
    lengths = torch.tensor(drawn.clip(max=baseline.LONGEST))
    total = int(lengths.sum())
    touches = Inputs(Inputs.none(total).tokens, torch.rand(WIDTH, total))
    timing = Inputs(touches.tokens, torch.rand(PIECES, total))
    return Batch(touches, timing, torch.rand(total), Inputs.none(JOURNEYS), lengths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="list the compiled step's parts")
    options = parser.parse_args()
    cpu = prepare_device("cpu")
    batch, labels = random_batch(), (torch.arange(JOURNEYS) < JOURNEYS // 2).float()
    inputs, padding = baseline.padded(batch)

    paper = PaperSwan(WIDTH, Initialiser(1, seed=0))
    paper.output.data.abs_()  # A dead ReLU would make the comparison below empty.
    padded = baseline.PaddedSwan(paper)
    torch.testing.assert_close(paper(batch)[0], padded(inputs, padding))
    padded_adam, journeys = baseline.optimiser(padded), Packed.of([batch], batch.lengths.numpy())
    rows = torch.arange(JOURNEYS)  # All gather their batch, as a training loop must.

    def padded_step() -> None:
        baseline.step(padded, padded_adam, inputs[rows], padding[rows], labels)

    def step_of(network: PaperSwan | TunedSwan, start: Callable) -> Callable[[], object]:
        adam = Adam([Group(list(network.parameters()), 5e-3)])
        course = Course(journeys, Objective.plain(labels.bool().numpy(), 0.0, cpu), adam)
        return partial(start(Learner(network), course).step, rows.numpy())

    sizes = InputSizes(0, WIDTH), InputSizes(0, PIECES), InputSizes(0, 0)
    steps = {
        "the thesis's way": padded_step,
        "its network, packed": step_of(paper, TorchFit),
        "the default network in PyTorch": step_of(TunedSwan(*sizes, Initialiser(1, 0)), TorchFit),
        "that, compiled": step_of(TunedSwan(*sizes, Initialiser(1, 0)), start_fit),
    }
    # In turns, so that a busy machine slows all alike.
    rounds = [[milliseconds(step) for step in steps.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print(f"A step on {JOURNEYS} journeys of {batch.lengths.float().mean():.1f} touches")
    for name, median in zip(steps, medians, strict=True):
        print(f"{name}: {median:.2f} ms, {medians[0] / median:.1f} times as fast")
    if options.profile:
        with cProfile.Profile() as profile:
            for _ in range(ROUNDS):
                milliseconds(steps["that, compiled"])
        pstats.Stats(profile).strip_dirs().sort_stats("tottime").print_stats(15)


if __name__ == "__main__":
    main()
