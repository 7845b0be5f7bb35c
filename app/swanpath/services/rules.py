"""What new channel rules would do, before they are saved."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from swanpath.ingest.channels import DEFAULT_RULES, channel_finder, rules_from
from swanpath.schemas.datasets import ChannelRule
from swanpath.services.service import Service
from swanpath.storage import datasets, events
from swanpath.storage.partitions import Store

_SAMPLED_TOUCHES = 20_000


@dataclass(frozen=True)
class Move:
    source: str | None
    medium: str | None
    before: str
    after: str
    touches: int


@dataclass(frozen=True)
class Trial:
    """What new channel rules would do to the most recently stored touches."""

    touches: int
    # Those that name no channel themselves. The others keep theirs.
    by_rule: int
    # The largest first.
    moves: list[Move]


def preview(service: Service, dataset_name: str, rules: Sequence[ChannelRule] | None) -> Trial:
    """Applies the rules to recent touches, and stores nothing. None is the default rules."""
    with service.database.read() as session:
        dataset = datasets.get(session, dataset_name)
        touches = events.newest_touches(Store(session, dataset.pk), _SAMPLED_TOUCHES)
    old = channel_finder(rules_from(dataset.channel_rules))
    new = channel_finder(DEFAULT_RULES if rules is None else rules)
    origins = [(one.source, one.medium, one.campaign) for one in touches if not one.channel]
    counts = Counter((one[0], one[1], old(*one), new(*one)) for one in origins)
    moves = [Move(*key, count) for key, count in counts.most_common() if key[2] != key[3]]
    return Trial(len(touches), len(origins), moves)
