"""Trains the journey layer, on the non-converters that look like converters.

Most non-converters are easy to tell, and a balanced batch of them teaches little about the few
that are not. So each is kept at a rate that follows its predicted probability, and the loss undoes
that rate as it undoes any other (local case-control sampling).
"""

import numpy as np
import torch

from swanpath.learning import sampling
from swanpath.learning.adam import Adam
from swanpath.learning.learner import Learner, MovingAverage, Penalty
from swanpath.learning.model import to_numpy
from swanpath.learning.recipes import LAYER_RECIPE, Recipe, layer_optimiser, size_penalty
from swanpath.learning.trainer import History, Trainer
from swanpath.nn.batch import Batch
from swanpath.nn.interactions import JourneyLayer

# The share of the draws that goes by the prediction. The rest keep easy journeys in view.
_FOCUSED_SHARE = 0.8
# A focus lasts two epochs, and picks from this many times the journeys of one.
_POOL = 5
_JOURNEYS_PER_CALL = 4_000


class LayerTrainer(Trainer):
    @property
    def recipe(self) -> Recipe:
        return LAYER_RECIPE

    def _new_network(self, seed: int) -> JourneyLayer:
        return self.snapshot.encoder.new_layer(seed=seed)

    def _optimiser(self, learner: Learner) -> Adam:
        assert isinstance(learner.network, JourneyLayer)
        return layer_optimiser(learner.network, self.smaller_class, learner.delay)

    def _penalty(self) -> Penalty:
        cost = size_penalty(self.smaller_class)
        return lambda layer, _: cost * layer.size()

    def _epoch(
        self, learner: Learner, adam: Adam, average: MovingAverage, history: History
    ) -> Batch:
        if self.snapshot.is_update or len(history.training_loss) % 2 == 1:
            self._focus(average.learner)
        return super()._epoch(learner, adam, average, history)

    def _focus(self, learner: Learner) -> None:
        pool = sampling.thin(self.table.converted, self.own, _POOL * self.per_class, self.rng)
        pieces = np.array_split(pool.rows, len(pool.rows) // _JOURNEYS_PER_CALL + 1)
        logits = torch.cat([learner.network(self._encode(rows))[0] for rows in pieces])
        chances = to_numpy((logits.double() + self.objective.log_r).sigmoid()) + 1e-12
        positive = self.table.converted[pool.rows]
        typical = np.average(chances[~positive], weights=pool.counts[~positive])
        boosts = 1 - _FOCUSED_SHARE + _FOCUSED_SHARE * chances / typical
        self.log_boosts[pool.rows] = np.log(boosts)
        self.classes = (
            sampling.Sample(pool.rows[positive], pool.counts[positive]),
            sampling.Sample(pool.rows[~positive], (pool.counts * boosts)[~positive]),
        )

    def _check_loss(self, learner: Learner, check: sampling.Sample, batch: Batch) -> float:
        """On the real scale, where the hard journeys weigh most; for twice the rarer class."""
        losses = self._check_losses(learner, check, batch, log_boost=-self.objective.log_r)
        converters = check.counts[self.table.converted[check.rows]].sum()
        return float(losses @ check.counts / (2 * min(converters, check.total - converters)))
