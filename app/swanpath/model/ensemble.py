"""A trained model: the members as one network, the dropout network, and their scaling."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import BaseModel
from threadpoolctl import threadpool_limits
from torch import Tensor

from swanpath.columnar.arrays import Floats, Ints, joined
from swanpath.columnar.hashing import fixed_uniform
from swanpath.columnar.table import JourneyTable
from swanpath.domain.journey import DAY
from swanpath.domain.training import TrainingConfig
from swanpath.model.delays import DelayCurve
from swanpath.model.encoder import Encoder
from swanpath.model.scaling import PlattScaling
from swanpath.model.stack import Stack, masks_in_lanes
from swanpath.nn.batch import Batch
from swanpath.nn.compiled.lanes import LANES
from swanpath.nn.interactions import HIDDEN
from swanpath.nn.losses import exponential_maturity
from swanpath.nn.network import Network
from swanpath.nn.swan import NEURONS, TunedSwan
from swanpath.runtime.settings import DeviceChoice
from swanpath.timelines.curves import TimelineCurves

Weights = Mapping[str, Tensor]
M = TypeVar("M", bound=torch.nn.Module)

# Raise it whenever stored weights or manifests come to mean something else, and keep reading
# the older formats.
FORMAT = 5
# Marks the weights of the delay model that the delayed feedback loss trains beside a network.
DELAY_PREFIX = "delay."

# Members times touches in one call: about what stays in a CPU's cache.
_VECTORS_PER_CALL = 12_000
# Compiled code keeps no hidden layer.
_VECTORS_PER_COMPILED_CALL = 25_000
_JOURNEYS_PER_ENCODING = 10_000


class Manifest(BaseModel):
    """All of a model but its weights."""

    format: int = FORMAT
    config: TrainingConfig
    encoder: Encoder
    calibration: PlattScaling
    dropout_calibration: PlattScaling | None
    delays: DelayCurve | None = None


class Networks:
    """The networks of a model, which give logits on the balanced scale.

    On a CPU the default kind runs as compiled code, unless `plainly`. Otherwise PyTorch runs them
    in double precision: in single, its rounding of a journey's answer would depend on the other
    journeys in the batch by more than 1e-6.
    """

    def __init__(
        self,
        config: TrainingConfig,
        encoder: Encoder,
        weights: Sequence[Weights],
        device: torch.device,
        plainly: bool = False,
    ) -> None:
        self.config = config
        self.encoder = encoder
        self.device = device
        members, lone = weights[: config.members], weights[config.members :]
        self._of_members, self._of_dropout = members, lone
        is_tuned_swan = encoder.recipe.embeds_inputs and config.kind in ("ensemble-swan", "swan")
        is_compiled = is_tuned_swan and device.type == "cpu" and not plainly
        self.stack = Stack(encoder, members) if is_compiled else None
        self.delay_rates = None
        if config.loss == "delayed-feedback":
            untrained = encoder.new_delay_rate(len(members))
            self.delay_rates = self._filled(untrained, members, DELAY_PREFIX)

    @cached_property
    def members(self) -> Network[Any]:
        network = self.encoder.new_network(len(self._of_members), kind=self.config.kind)
        return self._filled(network, self._of_members)

    @cached_property
    def dropout(self) -> Network[Any] | None:
        if not self._of_dropout:
            return None
        return self._filled(self.encoder.new_network(kind=self.config.kind), self._of_dropout)

    def batches(self, table: JourneyTable, cost_per_touch: int) -> Iterator[Batch]:
        """Yields the table for PyTorch, in order and in bounded pieces. A journey is never cut."""
        encoded = self._encoded(table, cost_per_touch, _VECTORS_PER_CALL)
        return (batch.to(self.device, torch.float64) for batch in encoded)

    def batches_for_stack(self, table: JourneyTable, cost_per_touch: int) -> Iterator[Batch]:
        return self._encoded(table, cost_per_touch, _VECTORS_PER_COMPILED_CALL)

    def _encoded(self, table: JourneyTable, cost_per_touch: int, budget: int) -> Iterator[Batch]:
        if len(table) < 2 or (table.lengths[:-1] + 1).sum() * cost_per_touch < budget:
            # Cutting, or encoding for each part of the answer, would be much of a request's time.
            if self not in table.encodings:
                table.encodings[self] = self.encoder.encode(table)
            yield table.encodings[self]
            return
        for rows in np.array_split(np.arange(len(table)), len(table) // _JOURNEYS_PER_ENCODING + 1):
            encoded = self.encoder.encode(table.take(rows))
            pieces = pieces_of((table.lengths[rows] + 1) * cost_per_touch, budget)
            yield from encoded.cut([*(int(piece[0]) for piece in pieces), len(rows)])

    def member_logits(self, table: JourneyTable) -> Floats:
        """Returns the logits as [members, journeys]."""
        if self.stack is not None:
            batches = self.batches_for_stack(table, max(self.config.members, LANES))
            return joined(map(self.stack.logits, batches), len(table))
        batches = self.batches(table, self.config.members)
        return joined((to_numpy(self.members(batch)) for batch in batches), len(table))

    def exponential_maturity(self, table: JourneyTable, as_of: float) -> Floats:
        """Returns each journey's maturity, averaged over the members' own delay models."""
        return _exponential_maturity(self.log_delay_rates(table), table.elapsed(as_of))

    def log_delay_rates(self, table: JourneyTable) -> Floats:
        assert self.delay_rates is not None
        parts = (to_numpy(self.delay_rates(batch)) for batch in self.batches(table, 1))
        return joined(parts, len(table))

    def dropout_logits(self, table: JourneyTable, passes: int | None = None) -> Floats:
        """Returns logits as [passes, journeys]. The masks are fixed, so answers repeat."""
        if self.stack is not None:
            stack, masks = self._dropout_stack
            passes = min(passes or self.config.dropout_passes, self.config.dropout_passes)
            masks, batches = masks[: -(-passes // LANES)], self.batches_for_stack(table, 2 * LANES)
            return joined((stack.with_dropout(one, masks)[:passes] for one in batches), len(table))
        return joined(self._dropout_parts(table, self._dropout_masks[..., :passes]), len(table))

    def _dropout_parts(self, table: JourneyTable, masks: Tensor) -> Iterator[Floats]:
        assert self.dropout is not None
        passes = masks.shape[-1]
        for batch in self.batches(table, cost_per_touch=1):
            pooled = self.dropout.pool(batch)
            offsets = pooled.offsets.expand(1, len(batch))
            for piece in pieces_of(np.full(len(batch), passes * NEURONS), _VECTORS_PER_CALL):
                some = slice(piece[0], piece[-1] + 1)
                contexts = (pooled.contexts[..., some, None] * masks).flatten(-2)
                repeated = offsets[:, some].repeat_interleave(passes, 1)
                logits = self.dropout.logits(contexts, repeated)
                yield to_numpy(logits).reshape(-1, passes).T

    @cached_property
    def _dropout_masks(self) -> Tensor:
        """The fixed dropout masks, as [K, d, 1, passes]."""
        masks = torch.tensor(self._masks(self.members.context_shape), device=self.device)
        return masks.permute(1, 2, 0)[:, :, None].contiguous()

    @cached_property
    def _dropout_stack(self) -> tuple[Stack, Any]:
        shape = (1, HIDDEN) if self.encoder.interactions else (NEURONS, TunedSwan.WIDTH)
        return Stack(self.encoder, self._of_dropout), masks_in_lanes(self._masks(shape))

    def _masks(self, context_shape: tuple[int, int]) -> Floats:
        rate, shape = self.config.dropout, (self.config.dropout_passes, *context_shape)
        return (fixed_uniform(shape, f"dropout {self.config.seed}") >= rate) / (1 - rate)

    def _filled(self, module: M, weights: Sequence[Weights], prefix: str = "") -> M:
        stacked = {n: torch.cat([w[prefix + n] for w in weights]) for n in module.state_dict()}
        module.load_state_dict(stacked)
        return module.to(self.device, torch.float64).requires_grad_(False)


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    networks: Networks
    # Given if its incremental credit comes from timelines, for the answers on single journeys.
    curves: TimelineCurves | None = None

    @property
    def threshold(self) -> float:
        return self.manifest.calibration.threshold

    @property
    def scores_empty_journeys(self) -> bool:
        return self.manifest.config.recipe.scores_empty_journeys

    @property
    def over_history(self) -> "Model":
        """The model without its correction for drift, to be judged on the past."""
        scaling = {"calibration": self.manifest.calibration.with_drift(0)}
        if lone := self.manifest.dropout_calibration:
            scaling["dropout_calibration"] = lone.with_drift(0)
        return replace(self, manifest=self.manifest.model_copy(update=scaling))

    def member_probabilities(self, table: JourneyTable) -> Floats:
        """Returns calibrated probabilities as [members, journeys]."""
        return self.manifest.calibration(self.networks.member_logits(table))

    def dropout_probabilities(self, table: JourneyTable) -> Floats | None:
        """Returns calibrated probabilities as [passes, journeys], or None without dropout."""
        calibration = self.manifest.dropout_calibration
        return None if calibration is None else calibration(self.networks.dropout_logits(table))

    def maturity(self, table: JourneyTable, as_of: float) -> Floats | None:
        """Returns the share of each journey's conversions that are in by then, if it can tell."""
        if self.networks.delay_rates is not None:
            return self.networks.exponential_maturity(table, as_of)
        return None if self.manifest.delays is None else self.manifest.delays.maturity(table, as_of)

    def paces(self, table: JourneyTable) -> Floats:
        """Returns how soon each journey would convert, as [any, journeys], for `maturity_at`."""
        if self.networks.delay_rates is not None:
            return self.networks.log_delay_rates(table)
        assert self.manifest.delays is not None
        return self.manifest.delays.curves_of(table)[None].astype(np.float32)

    def maturity_at(self, paces: Floats, elapsed: Floats) -> Floats:
        """Returns the maturity of journeys of those paces, those seconds after their last touch."""
        if self.networks.delay_rates is not None:
            return _exponential_maturity(paces, elapsed)
        assert self.manifest.delays is not None
        return self.manifest.delays.maturity_at(paces[0].astype(np.int64), elapsed)


def _exponential_maturity(log_rates: Floats, elapsed: Floats) -> Floats:
    days = torch.from_numpy(elapsed.clip(1) / DAY)
    return to_numpy(exponential_maturity(torch.from_numpy(log_rates), days).mean(0))


def to_numpy(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy()


def pieces_of(costs: Ints, budget: int) -> list[Ints]:
    """Returns consecutive places, cut wherever the running cost passes a multiple of the budget."""
    piece_of = (np.cumsum(costs) - costs) // budget
    return np.split(np.arange(len(costs)), np.flatnonzero(np.diff(piece_of)) + 1)


def prepare_device(choice: DeviceChoice) -> torch.device:
    # With more threads, sums are rounded differently from one machine to the next. The work is
    # spread over processes and requests instead.
    torch.set_num_threads(1)
    # NumPy's and SciPy's threads would spin on the other cores after every small product.
    threadpool_limits(1, user_api="blas")
    return torch.device("cuda" if choice == "auto" and _gpu_works() else "cpu")


def _gpu_works() -> bool:
    """Returns whether a GPU can be used. A listed one may be full, taken or too old."""
    if not torch.cuda.is_available():
        return False
    try:
        return bool(torch.ones(1, device="cuda").add(1).item() == 2)
    except (RuntimeError, AssertionError):  # The second is from a PyTorch built without CUDA.
        return False
