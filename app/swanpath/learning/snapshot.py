"""The frozen data that every job of one training run reads."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from safetensors.numpy import load, save

from swanpath.domain.journey import Journey
from swanpath.domain.training import TrainingConfig, require_both_classes
from swanpath.learning.arrays import Floats
from swanpath.learning.encoding import Encoder
from swanpath.learning.sampling import held_out_counts, require_enough_users
from swanpath.learning.table import Column, JourneyTable, tabulate

_PLAIN_ARRAYS = ("user_hashes", "has_user", "converted", "counts", "lengths")


@dataclass(frozen=True)
class Snapshot:
    table: JourneyTable
    held_out: Floats
    encoder: Encoder

    @cached_property
    def training(self) -> Floats:
        return self.table.counts - self.held_out

    @cached_property
    def exposure_gap(self) -> float:
        """How many more touches converters have than others, in standard deviations.

        Where ads work it is clearly positive, unless the log stops at the conversion.
        """
        lengths, converted = self.table.lengths, self.table.converted
        won, lost = (
            np.average(lengths, weights=self.training * c) for c in (converted, ~converted)
        )
        spread = np.sqrt(np.cov(lengths, aweights=self.training, ddof=0))
        return float((won - lost) / spread) if spread > 1e-9 else 0.0

    @classmethod
    def freeze(cls, journeys: Iterable[Journey], config: TrainingConfig) -> Self:
        # Journeys with no touch stay out, whatever their label: logs hold them only for buyers.
        shortest, longest = config.touch_range
        usable = (j for j in journeys if shortest <= len(j.eligible_touches()) <= longest)
        table = tabulate(usable).in_id_order()
        require_both_classes(
            config, table.counts[table.converted].sum(), table.counts[~table.converted].sum()
        )
        held_out = held_out_counts(table)
        training = table.counts - held_out
        require_enough_users(table, training)
        return cls(table, held_out, Encoder.fit(config.preset, table, training))

    def to_bytes(self) -> bytes:
        table = self.table
        columns = {"id": table.ids, **table.touch_columns, **table.context_columns}
        header = {
            "encoder": self.encoder.model_dump(),
            "labels": {name: column.labels for name, column in columns.items()},
            "touch_columns": list(table.touch_columns),
            "context_columns": list(table.context_columns),
        }
        arrays: dict[str, Any] = {name: getattr(table, name) for name in _PLAIN_ARRAYS}
        arrays |= {name: column.values for name, column in columns.items()}
        # The header holds every id, and so outgrows the limit on safetensors metadata.
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)
        return save(arrays | {"held_out": self.held_out})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = load(data)
        header = json.loads(arrays["header"].tobytes())
        columns = {name: Column(arrays[name], labels) for name, labels in header["labels"].items()}
        table = JourneyTable(
            ids=columns["id"],
            touch_columns={name: columns[name] for name in header["touch_columns"]},
            context_columns={name: columns[name] for name in header["context_columns"]},
            **{name: arrays[name] for name in _PLAIN_ARRAYS},
        )
        return cls(table, arrays["held_out"], Encoder.model_validate(header["encoder"]))
