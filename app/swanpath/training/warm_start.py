"""What an update takes over from its model: the inputs, grown by what is new, and the weights."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import pad

from swanpath.model.encoder import (
    MISSING_TOKEN,
    MOST_LABELS,
    OTHER_TOKEN,
    CategoryField,
    Encoder,
    FieldSet,
)


def grown(old: Encoder, fresh: Encoder) -> Encoder:
    """Returns the old encoder with the labels of `fresh`. Numbers keep their trained scale."""
    touch, context = _grown(old.touch, fresh.touch), _grown(old.context, fresh.context)
    shortest, longest = min(old.shortest, fresh.shortest), max(old.longest, fresh.longest)
    changes = {"touch": touch, "context": context, "shortest": shortest, "longest": longest}
    return old.model_copy(update=changes)


def inherited(weights: Mapping[str, Tensor], old: Encoder, new: Encoder) -> dict[str, Tensor]:
    """Returns weights for the new encoder that give the same answers."""
    # Model format 4 has the timelines' draws among its weights.
    moved = {name: one for name, one in weights.items() if not name.startswith("curves.")}
    for suffix, before, after in (
        ("touch_embedding.table", old.touch, new.touch),
        ("context_embedding.table", old.context, new.context),
    ):
        columns = torch.tensor(_old_columns(before, after), dtype=torch.int64)
        for name in [name for name in weights if name.endswith(suffix)]:
            moved[name] = pad(weights[name], (0, 1))[..., columns]
    if old.interactions:
        added = len(new.touch.categories) - len(old.touch.categories)
        moved["layer.repeats"] = pad(weights["layer.repeats"], (0, added))
    return moved


def new_touch_tokens(old: Encoder, new: Encoder) -> list[int]:
    """Returns the columns of the new embedding table whose labels the old one did not know."""
    known = {field.name: field.token_of for field in old.touch.categories}
    return [
        first + token
        for first, field in new.touch.token_ranges()
        for label, token in field.token_of.items()
        if label not in known.get(field.name, {})
    ]


def _grown(old: FieldSet, fresh: FieldSet) -> FieldSet:
    fields = {field.name: field for field in old.categories}
    for now in fresh.categories:
        before = fields.get(now.name, now)
        unused = [label for label in before.labels if label not in now.token_of]
        fields[now.name] = CategoryField(
            name=now.name,
            labels=sorted([*now.labels, *unused][:MOST_LABELS]),
            often_other=now.often_other,
            often_missing=now.often_missing or before.often_missing,
        )
    return FieldSet(categories=list(fields.values()), numbers=old.numbers)


def _old_columns(old: FieldSet, new: FieldSet) -> list[int]:
    """Returns each new token's old column. A new field's is past the end, where zeros are."""
    known = {field.name: (first, field) for first, field in old.token_ranges()}
    columns = []
    for field in new.categories:
        if field.name not in known:
            columns += [old.sizes.tokens] * field.size
            continue
        first, before = known[field.name]
        tokens = (before.token_of.get(label, OTHER_TOKEN) for label in field.labels)
        columns += [first + token for token in (OTHER_TOKEN, MISSING_TOKEN, *tokens)]
    return columns
