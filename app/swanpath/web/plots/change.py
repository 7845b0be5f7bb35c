"""Each row's change from one period to the next, with its interval."""

from swanpath.formats import UNITS, amount, signed
from swanpath.schemas.reports import Unit
from swanpath.schemas.saved import ChangedRow, Moved
from swanpath.web.plots import figure as base
from swanpath.web.plots.channels import by_row
from swanpath.web.plots.figure import Figure, Trace


def changes(rows: list[ChangedRow], noun: str, unit: Unit) -> Figure:
    moves: list[Moved] = [getattr(row, unit) for row in rows]
    names = [row.key or f"(no {noun})" for row in rows]

    def dots(label: str, is_clear: bool, **marker: object) -> Trace:
        own = {n: one for n, one in enumerate(moves) if one.is_clear == is_clear}
        values = [one.change for one in own.values()]
        texts = (
            base.tooltip(
                names[n], f"{amount(one.before)} to {amount(one.after)}: {signed(one.change)}"
            )
            for n, one in own.items()
        )
        return {
            "name": label,
            "mode": "markers",
            "x": values,
            "y": list(own),
            "marker": {"size": 12, **marker},
            "error_x": base.whiskers(values, [one.change_interval for one in own.values()]),
            **base.hover(texts),
        }

    traces = [
        dots("More than noise", True, color=base.MAIN),
        dots("May be noise", False, color=base.MUTED, symbol="circle-open"),
    ]
    return by_row(
        traces, [(name, "") for name in names], f"Change in {UNITS[unit]}, with 90% interval"
    )
