"""Training on journeys that ADASYN has balanced, as in section 5.1.1 of the thesis."""

import math
from functools import cached_property

import numpy as np
import torch

from swanpath.columnar.arrays import Bools, Floats, Ints
from swanpath.domain.training import MIN_PER_CLASS
from swanpath.nn.batch import Batch, Inputs
from swanpath.nn.compiled.packed import Packed
from swanpath.training import sampling
from swanpath.training.fitting import Course
from swanpath.training.learner import Learner, Objective
from swanpath.training.trainer import Trainer

SMALLER_SHARE = 0.48  # The converters' share after ADASYN, as in the thesis.
# ADASYN needs a row for each journey, so large counts are scaled down to about this many.
_MOST_REPEATED = 50_000


class OversamplingTrainer(Trainer):
    @property
    def journeys(self) -> Packed:
        return self._balanced[0]

    def batches(self) -> list[Ints]:
        """Returns one epoch: every journey once, with the converters spread evenly."""
        converted = self._balanced[1]
        steps = math.ceil(len(converted) / self.recipe.batch_size)
        positives, negatives = (
            np.array_split(self.rng.permutation(np.flatnonzero(converted == side)), steps)
            for side in (True, False)
        )
        return list(map(np.append, positives, negatives))

    def _course(self, learner: Learner) -> Course:
        self.objective = Objective.plain(self._balanced[1], 0, self.device)
        return super()._course(learner)

    @cached_property
    def _balanced(self) -> tuple[Packed, Bools]:
        counts = self.snapshot.training
        scale = min(1, max(len(counts), _MOST_REPEATED) / counts.sum())
        rows = np.concatenate(
            [
                sampling.shuffled(part, max(round(scale * part.total), MIN_PER_CLASS), self.rng)
                for part in sampling.by_class(self.table.converted, counts)
            ]
        )
        real = self.snapshot.encoder.encode(self.table.take(rows))
        seed = int(self.rng.integers(2**32))
        batch, converted = oversampled(real, self.table.converted[rows], seed)
        return Packed.of([batch], batch.lengths.numpy()), converted


def oversampled(real: Batch, converted: Bools, seed: int) -> tuple[Batch, Bools]:
    """Returns the real journeys, then synthetic ones of the smaller class, and all labels."""
    # Imported here: it is slow to load, and no other kind needs it.
    from imblearn.over_sampling import ADASYN, SMOTE

    if min(converted.mean(), 1 - converted.mean()) > SMALLER_SHARE - 0.01:
        return real, converted
    padded = _padded(real)
    flat, ratio = padded.reshape(len(real), -1), SMALLER_SHARE / (1 - SMALLER_SHARE)
    settings = {"sampling_strategy": ratio, "random_state": seed}
    try:
        flat, labels = ADASYN(**settings).fit_resample(flat, converted)
    except (RuntimeError, ValueError):
        # ADASYN favours journeys that lie near the other class, and gives up if none does or if
        # each one's part rounds to nothing. SMOTE is the same method with equal parts.
        flat, labels = SMOTE(**settings).fit_resample(flat, converted)
    return _packed(flat.reshape(-1, *padded.shape[1:])), labels


def _padded(batch: Batch) -> Floats:
    """Returns [journeys, longest, inputs + 1]. The last input is 1 for a touch, 0 for padding."""
    touches = torch.nn.functional.pad(batch.touches.numbers.T, (0, 1), value=1)
    padded = touches.new_zeros(len(batch), int(batch.lengths.max()), touches.shape[1])
    return padded.index_put_((batch.owners, batch.positions), touches).numpy()


def _packed(padded: Floats) -> Batch:
    """Returns padded journeys as a batch. A synthetic one is as long as the nearer of its two."""
    present = padded[..., -1] >= 0.5
    touches = torch.from_numpy(padded[present]).float()
    numbers = (touches[:, :-1] / touches[:, -1:]).T.contiguous()
    of_touches, of_people = Inputs.none(len(touches)), Inputs.none(len(padded))
    return Batch(
        Inputs(of_touches.tokens, numbers),
        timing=of_touches,
        ages=torch.zeros(len(touches)),
        context=of_people,
        lengths=torch.from_numpy(present.sum(1)),
    )
