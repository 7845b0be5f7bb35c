"""What a reader of a report should be told about its data."""

from collections.abc import Iterable, Iterator

import numpy as np

from swanpath.credit.report.ledger import Ledger
from swanpath.credit.report.slicing import Slice
from swanpath.learning.model import Model
from swanpath.learning.table import JourneyTable

_MOST_NAMED = 5


def about_data(ledger: Ledger, part: Slice) -> Iterator[str]:
    table, has_value = ledger.table, ~np.isnan(ledger.values)
    if unvalued := ledger.conversions[part.in_range & ~has_value].sum():
        yield f"{unvalued:,.10g} conversions have no value, and count as 1 each."
    if stray := table.counts[part.in_range & ~table.converted & (ledger.values > 0)].sum():
        yield f"{stray:,.10g} journeys have a value but did not convert; that value is left out."
    if partial := [part.keys[key] for key in np.flatnonzero(part.partly_priced)]:
        yield f"Only some touches of {_named(partial)} have a cost, so their return is overstated."


def about_ages(converters: JourneyTable) -> Iterator[str]:
    if np.isnan(converters.ages()).any():
        yield "Journeys with no times have no ages, so their touches get equal shares."


def about_model(model: Model, converters: JourneyTable) -> Iterator[str]:
    if model.manifest.config.members == 1:
        yield "With one member, the intervals leave out the model's own uncertainty."
    for field in model.manifest.encoder.touch.categories:
        column = converters.touch_columns.get(field.name)
        if field.name in ("channel", "campaign") and column and column.labels:
            used = (column.labels[code] for code in np.unique(column.values) if code >= 0)
            if unknown := [label for label in used if label not in field.token_of]:
                yield (
                    f"The model saw too little of the {field.name} {_named(unknown)} in training, "
                    "so that credit is a guess from the others."
                )


def _named(keys: Iterable[str | None]) -> str:
    names = sorted("the row with no key" if key is None else repr(key) for key in keys)
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
