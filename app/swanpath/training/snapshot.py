"""The frozen data that every job of one training run reads, and the examples drawn from it."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from swanpath.columnar.arrays import Floats
from swanpath.columnar.table import JourneyTable, tabulate
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import DAY, Journey
from swanpath.domain.training import (
    FIRST_MEMBERS,
    MIN_PER_CLASS,
    STREAM_LOSSES,
    Controls,
    TrainingConfig,
    no_timelines,
    require_both_classes,
)
from swanpath.model.delays import DelayCurve
from swanpath.model.encoder import Encoder, unreadable_input
from swanpath.model.scaling import Labels
from swanpath.nn.compiled.packed import Packed
from swanpath.timelines.curves import Findings
from swanpath.timelines.history import Timelines
from swanpath.timelines.study import Study, Unsupported, study
from swanpath.training.sampling import held_out_counts, require_enough_users, thin
from swanpath.training.warm_start import grown, new_touch_tokens

# An update replays the past: less often the older it is, but never so seldom that it is forgotten.
_REPLAY_HALF_LIFE = 7 * DAY
_LEAST_REPLAY = 0.1
_TOUCHES_AT_ONCE = 100_000
# For timelines. A user who asks for them is allowed fewer.
_LEAST_ORDERS = {"auto": 200, "own-timeline": MIN_PER_CLASS}


@dataclass(frozen=True)
class Examples:
    """The weighted rows to train on. In a stream, `table.converted` marks the positives."""

    table: JourneyTable
    # How many training journeys each row holds. Users are split by these.
    counts: Floats
    # How much each of those weighs.
    emphasis: Floats

    @property
    def weights(self) -> Floats:
        return self.counts * self.emphasis


def examples_of(table: JourneyTable, counts: Floats, stream: bool, since: float | None) -> Examples:
    """Returns the examples. `since` is where the model that is being updated left off."""
    moments = table.last_touch_times
    if stream:
        # Every journey enters as a negative, and a converter enters again when it converts.
        everyone, converters = np.arange(len(table)), np.flatnonzero(table.converted)
        rows = np.append(everyone, converters)
        moments = np.append(moments, (moments + np.nan_to_num(table.delays))[converters])
        table = replace(table.take(rows), converted=np.arange(len(rows)) >= len(everyone))
        counts = counts[rows]
    if since is None:
        return Examples(table, counts, np.ones(len(table)))
    # It goes by time and never by label, so it bends no probability.
    ages = np.nan_to_num(since - moments).clip(0)
    return Examples(table, counts, _LEAST_REPLAY + 0.5 ** (ages / _REPLAY_HALF_LIFE))


@dataclass(frozen=True)
class Sampled:
    """The size of the sample read from a large dataset. The table's counts stand for all of it."""

    journeys: int
    conversions: int
    # For the timelines.
    people: int | None = None


@dataclass(frozen=True)
class Snapshot:
    table: JourneyTable
    held_out: Floats
    encoder: Encoder
    config: TrainingConfig = field(default_factory=TrainingConfig)
    # For an update: where its model left off, and the tokens that it did not know.
    since: float | None = None
    new_tokens: list[int] = field(default_factory=list)
    # For credit from timelines; or else why the dataset's events cannot support it.
    study: Study | None = None
    no_study: str | None = None
    sampled: Sampled | None = None

    @property
    def is_update(self) -> bool:
        return self.since is not None

    @cached_property
    def examples(self) -> Examples:
        return examples_of(self.table, self.training, self.config.loss in STREAM_LOSSES, self.since)

    @cached_property
    def packed(self) -> Packed:
        """The examples, encoded once for all the networks that a process trains."""
        table = self.examples.table
        pieces = np.array_split(np.arange(len(table)), len(table.owners) // _TOUCHES_AT_ONCE + 1)
        encoded = (self.encoder.encode(table.take(rows)) for rows in pieces if len(rows))
        return Packed.of(encoded, table.lengths)

    @cached_property
    def curve(self) -> DelayCurve | None:
        as_of = self.config.as_of
        counts = self.training * self.share_of_conversions
        return None if as_of is None else DelayCurve.fit(self.table, counts, as_of)

    @cached_property
    def share_of_conversions(self) -> float:
        """The share of conversions that was read. A sample is no more evidence than its size."""
        if self.sampled is None:
            return 1
        converted, counts = self.table.converted, self.table.counts
        return float(_as_read(self.table, counts)[converted].sum() / counts[converted].sum())

    @cached_property
    def maturity(self) -> Floats:
        if self.curve is None or self.config.as_of is None:
            return np.ones(len(self.table))
        return self.curve.maturity(self.table, self.config.as_of)

    @cached_property
    def new_conversions(self) -> int:
        """The number of rows that converted after `since`, or may have."""
        table = self.table
        moments = table.last_touch_times + np.nan_to_num(table.delays)
        return int((table.converted & ~(moments <= (self.since or 0))).sum())

    @cached_property
    def elapsed(self) -> Floats:
        return self.table.elapsed(np.inf if self.config.as_of is None else self.config.as_of)

    @cached_property
    def training(self) -> Floats:
        return self.table.counts - self.held_out

    @cached_property
    def exposure_gap(self) -> float:
        """The excess of converters' touches over others', in standard deviations.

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
        return cls.of(training_table(journeys, config), config)

    @classmethod
    def of(
        cls, table: JourneyTable, config: TrainingConfig, sampled: Sampled | None = None
    ) -> Self:
        won, lost = table.counts[table.converted].sum(), table.counts[~table.converted].sum()
        require_both_classes(config, won, lost)
        held_out = held_out_counts(table)
        training = table.counts - held_out
        require_enough_users(table, training)
        seen = training if sampled is None else _as_read(table, training)
        encoder = Encoder.fit(config.preset, table, seen)
        encoder.interactions = bool(config.interactions)
        return cls(table, held_out, encoder, config, sampled=sampled)

    def with_interactions(self, wanted: bool) -> Self:
        encoder = self.encoder.model_copy(update={"interactions": wanted})
        return replace(self, encoder=encoder, config=replace(self.config, interactions=wanted))

    @cached_property
    def without_layer(self) -> Self:
        return self.with_interactions(False)

    def continuing(self, encoder: Encoder, as_of: float | None) -> Self:
        """Returns the snapshot for an update of the model with this encoder and this `as_of`."""
        if change := unreadable_input(encoder, self.table):
            raise InvalidInput(f"Since the model was trained, {change}.", code="feature-changed")
        since = min((one for one in (as_of, self.config.as_of) if one is not None), default=0)
        wider = grown(encoder, self.encoder)
        tokens = new_touch_tokens(encoder, wider)
        updating = replace(self, encoder=wider, since=since, new_tokens=tokens)
        return updating.with_interactions(encoder.interactions)

    def with_controls(
        self, timelines: Timelines | None, lookback: float, between_steps: Callable[[], None]
    ) -> Self:
        """Returns the snapshot with `controls` decided. `timelines` is None unless most of the
        dataset's conversions came as events."""
        asked, found, why = self.config.controls_asked, None, None
        if timelines is not None and asked != "other-journeys":
            try:
                found = study(timelines, lookback, _LEAST_ORDERS[asked], between_steps)
            except Unsupported as reason:
                why = str(reason)
        if found is None and asked == "own-timeline":
            raise no_timelines(why or "the dataset has no events")
        controls: Controls = "other-journeys" if found is None else "own-timeline"
        config = replace(self.config, controls=controls)
        if found is not None and config.settling:
            # The curves have as many draws, however few members share them.
            config = config.settled_at(FIRST_MEMBERS)
        return replace(self, study=found, no_study=why, config=config)

    def sample(self, counts: Floats, most: int) -> tuple[JourneyTable, Labels]:
        """Returns a fixed sample to judge models on, with at most `most` rows of a class."""
        some = thin(self.table.converted, counts, most, np.random.default_rng(0))
        table = self.table.take(some.rows)
        return table, Labels(table.converted, some.counts, self.maturity[some.rows])

    def to_bytes(self) -> bytes:
        notes = {
            "encoder": self.encoder.model_dump(),
            "config": asdict(self.config),
            "update": {"since": self.since, "new_tokens": self.new_tokens},
            "findings": None if self.study is None else self.study.findings.model_dump(),
            "no_study": self.no_study,
            "sampled": self.sampled and asdict(self.sampled),
        }
        extras = {} if self.study is None else self.study.arrays()
        return self.table.to_bytes(notes, extras | {"held_out": self.held_out})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        table, header, arrays = JourneyTable.from_bytes(data)
        encoder = Encoder.model_validate(header["encoder"])
        config = TrainingConfig(**header.get("config", {}))
        others = header.get("update", {}) | {"no_study": header.get("no_study")}
        if sampled := header.get("sampled"):
            others["sampled"] = Sampled(**sampled)
        if findings := header.get("findings"):
            others["study"] = Study.from_arrays(Findings.model_validate(findings), arrays)
        return cls(table, arrays["held_out"], encoder, config, **others)


def _as_read(table: JourneyTable, counts: Floats) -> Floats:
    """Returns a sample's counts, with each journey that stands for others counted once."""
    return np.where(table.has_user, counts.clip(max=1), counts)


def training_table(journeys: Iterable[Journey], config: TrainingConfig) -> JourneyTable:
    if (as_of := config.as_of) is not None:
        journeys = (journey.known_at(as_of) for journey in journeys)
    # Journeys with no touch stay out, whatever their label: logs hold them only for buyers.
    shortest, longest = config.recipe.touch_range
    usable = (j for j in journeys if shortest <= len(j.eligible_touches()) <= longest)
    return tabulate(usable).in_id_order()
