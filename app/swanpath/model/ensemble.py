"""A trained model: the members as one network, the dropout network, and their scaling."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from pydantic import BaseModel
from threadpoolctl import threadpool_limits
from torch import Tensor

from swanpath.domain.journey import DAY
from swanpath.domain.training import TrainingConfig
from swanpath.model.arrays import Floats, Ints, joined
from swanpath.model.curves import Curves, Findings
from swanpath.model.delays import DelayCurve
from swanpath.model.encoder import Encoder
from swanpath.model.hashing import fixed_uniform
from swanpath.model.scaling import PlattScaling
from swanpath.model.table import JourneyTable
from swanpath.nn.batch import Batch
from swanpath.nn.losses import exponential_maturity
from swanpath.nn.swan import NEURONS
from swanpath.runtime.settings import DeviceChoice

Weights = Mapping[str, Tensor]
M = TypeVar("M", bound=torch.nn.Module)

# Raise it whenever stored weights or manifests come to mean something else, and keep reading
# the older formats.
FORMAT = 4
# Marks the weights of the delay model that the delayed feedback loss trains beside a network.
DELAY_PREFIX = "delay."

# Members times touches in one call: about what stays in a CPU's cache.
_VECTORS_PER_CALL = 12_000
_JOURNEYS_PER_ENCODING = 10_000


class Manifest(BaseModel):
    """All of a model but its weights."""

    format: int = FORMAT
    config: TrainingConfig
    encoder: Encoder
    calibration: PlattScaling
    dropout_calibration: PlattScaling | None
    delays: DelayCurve | None = None
    timelines: Findings | None = None


class Networks:
    """The networks of a model, which give logits on the balanced scale.

    They run in double precision: in single, the rounding of a journey's answer would depend on
    the other journeys in its batch by more than 1e-6.
    """

    def __init__(
        self,
        config: TrainingConfig,
        encoder: Encoder,
        weights: Sequence[Weights],
        device: torch.device,
    ) -> None:
        self.config = config
        self.encoder = encoder
        self.device = device
        members, lone = weights[: config.members], weights[config.members :]
        self.members = self._filled(encoder.new_network(len(members), kind=config.kind), members)
        self.dropout = self._filled(encoder.new_network(kind=config.kind), lone) if lone else None
        self.delay_rates = None
        if config.loss == "delayed-feedback":
            self.delay_rates = self._filled(
                encoder.new_delay_rate(len(members)), members, DELAY_PREFIX
            )

    def batches(self, table: JourneyTable, cost_per_touch: int) -> Iterator[Batch]:
        """The table in order, in pieces of bounded size. A journey is never cut."""
        if (table.lengths[:-1] + 1).sum() * cost_per_touch < _VECTORS_PER_CALL:
            # Cutting would take a good part of a small request's time.
            yield self.encoder.encode(table).to(self.device, torch.float64)
            return
        for rows in np.array_split(np.arange(len(table)), len(table) // _JOURNEYS_PER_ENCODING + 1):
            encoded = self.encoder.encode(table.take(rows))
            for piece in _pieces((table.lengths[rows] + 1) * cost_per_touch):
                yield encoded.take(torch.from_numpy(piece)).to(self.device, torch.float64)

    def member_logits(self, table: JourneyTable) -> Floats:
        """[members, journeys]."""
        batches = self.batches(table, self.config.members)
        return joined((to_numpy(self.members(batch)) for batch in batches), len(table))

    def exponential_maturity(self, table: JourneyTable, as_of: float) -> Floats:
        """The members' mean, by their own rates of delay."""
        assert self.delay_rates is not None
        parts = (to_numpy(self.delay_rates(batch)) for batch in self.batches(table, 1))
        rates = torch.from_numpy(joined(parts, len(table)))
        days = torch.from_numpy(table.elapsed(as_of).clip(1) / DAY)
        return to_numpy(exponential_maturity(rates, days).mean(0))

    def dropout_logits(self, table: JourneyTable, passes: int | None = None) -> Floats:
        """[passes, journeys]. Every journey meets the same masks, so its answer repeats."""
        return joined(self._dropout_parts(table, self._dropout_masks[..., :passes]), len(table))

    def _dropout_parts(self, table: JourneyTable, masks: Tensor) -> Iterator[Floats]:
        assert self.dropout is not None
        passes = masks.shape[-1]
        for batch in self.batches(table, cost_per_touch=1):
            pooled = self.dropout.pool(batch)
            offsets = pooled.offsets.expand(1, len(batch))
            for piece in _pieces(np.full(len(batch), passes * NEURONS)):
                some = slice(piece[0], piece[-1] + 1)
                contexts = (pooled.contexts[..., some, None] * masks).flatten(-2)
                logits = self.dropout.logits(
                    contexts, offsets[:, some].repeat_interleave(passes, 1)
                )
                yield to_numpy(logits).reshape(-1, passes).T

    @cached_property
    def _dropout_masks(self) -> Tensor:
        """[K, d, 1, passes]."""
        rate, shape = self.config.dropout, (self.config.dropout_passes, *self.members.context_shape)
        kept = fixed_uniform(shape, f"dropout {self.config.seed}") >= rate
        masks = torch.tensor(kept / (1 - rate), device=self.device)
        return masks.permute(1, 2, 0)[:, :, None].contiguous()

    def _filled(self, module: M, weights: Sequence[Weights], prefix: str = "") -> M:
        names = module.state_dict()
        module.load_state_dict(
            {name: torch.cat([w[prefix + name] for w in weights]) for name in names}
        )
        return module.to(self.device, torch.float64).requires_grad_(False)


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    networks: Networks
    # If its incremental credit comes from timelines.
    curves: Curves | None = None

    @property
    def threshold(self) -> float:
        return self.manifest.calibration.threshold

    @property
    def scores_empty_journeys(self) -> bool:
        return self.manifest.config.recipe.scores_empty_journeys

    def member_probabilities(self, table: JourneyTable) -> Floats:
        """[members, journeys], on the real scale."""
        return self.manifest.calibration(self.networks.member_logits(table))

    def dropout_probabilities(self, table: JourneyTable) -> Floats | None:
        """[passes, journeys], on the real scale. None for a kind that has no hidden layer."""
        calibration = self.manifest.dropout_calibration
        return None if calibration is None else calibration(self.networks.dropout_logits(table))

    def maturity(self, table: JourneyTable, as_of: float) -> Floats | None:
        """The share of each journey's conversions that are in by then. None if it cannot tell."""
        if self.networks.delay_rates is not None:
            return self.networks.exponential_maturity(table, as_of)
        return None if self.manifest.delays is None else self.manifest.delays.maturity(table, as_of)


def curves_of(manifest: Manifest, weights: Sequence[Weights]) -> Curves | None:
    members = weights[: manifest.config.members]
    return None if manifest.timelines is None else Curves.of(manifest.timelines, members)


def to_numpy(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy()


def _pieces(costs: Ints) -> list[Ints]:
    """Consecutive places, cut wherever the running cost passes a multiple of the budget."""
    piece_of = (np.cumsum(costs) - costs) // _VECTORS_PER_CALL
    return np.split(np.arange(len(costs)), np.flatnonzero(np.diff(piece_of)) + 1)


def prepare_device(choice: DeviceChoice) -> torch.device:
    # With more threads, sums are rounded differently from one machine to the next. The work is
    # spread over processes and requests instead.
    torch.set_num_threads(1)
    # NumPy's and SciPy's threads would spin on the other cores after every small product.
    threadpool_limits(1, user_api="blas")
    return torch.device("cuda" if choice == "auto" and torch.cuda.is_available() else "cpu")
