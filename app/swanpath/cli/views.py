"""Datasets, imports and spend in the terminal."""

from typing import Any

from swanpath.cli.terminal import figure, print_fields, print_table, say


def count(number: float) -> str:
    """Counts may be fractional."""
    return f"{number:,.12g}"


def moment(time: str | None) -> str | None:
    return time and f"{time[:10]} {time[11:16]} UTC"


def datasets(items: list[Any]) -> None:
    if not items:
        return say("There are no datasets. `swanpath import FILE` makes one.")
    rows = (
        [one["name"], count(one["journeys"]), count(one["conversions"]), _active(one)]
        for one in items
    )
    return print_table(["dataset", "journeys", "conversions", "active model"], rows, left=(0, 3))


def dataset(one: Any) -> None:
    hours = one["update_every_hours"]
    schedule = hours and f"every {hours:g} hours, next at {moment(one['next_update_at'])}"
    print_fields(
        {
            "Dataset": one["name"],
            "Journeys": count(one["journeys"]),
            "Conversions": count(one["conversions"]),
            "Lookback": f"{one['lookback_days']:g} days",
            "Time zone": one["timezone"],
            "Channel rules": f"{len(one['channel_rules'])}; --json lists them",
            "Active model": _active(one),
            "Updates": schedule or "not scheduled",
            "Models kept": one.get("keep_models") or "all",
            "Created": moment(one["created_at"]),
        }
    )
    if one["changing"]:
        say("An import, an undoing or a restitching is under way, so the totals may change.")


def imports(items: list[Any]) -> None:
    if not items:
        return say("There are no imports.")
    amounts = {"rows": "rows", "rejected_rows": "bad rows"}
    amounts |= {"journeys": "journeys", "conversions": "conversions"}
    rows = (
        [
            *(one["id"], one["filename"] or "", _state(one), moment(one["created_at"]) or ""),
            *(count(one[name]) for name in amounts),
            str(len(one["warnings"])),
        ]
        for one in items
    )
    header = ["import", "file", "status", "started", *amounts.values(), "warnings"]
    return print_table(header, rows, left=range(4))


def one_import(one: Any) -> None:
    print_fields(
        {
            "Import": one["id"],
            "Dataset": one["dataset"],
            "File": one["filename"],
            "Read as": (one["understood"] or {}).get("shape"),
            "Status": _state(one),
            "Error": one["error"],
            "Started": moment(one["created_at"]),
            "Rows": f"{one['rows']:,}, of which {one['rejected_rows']:,} bad",
            "Journeys": count(one["journeys"]),
            "Conversions": count(one["conversions"]),
        }
    )
    for row in one["rejected"]:
        say(f"Bad row, line {row['line']}: {row['reason']}")


def spend(table: Any) -> None:
    if not table["rows"]:
        return say("The spend table is empty. `swanpath spend set FILE` fills it.")
    rows = (
        [row["date"], row["channel"], row["campaign"] or "", figure(row["cost"])]
        for row in table["rows"]
    )
    return print_table(["date", "channel", "campaign", "cost"], rows, left=range(3))


def _active(dataset: Any) -> str:
    return f"{dataset['active_model_id'] or 'none'}{' (pinned)' if dataset['pinned'] else ''}"


def _state(one: Any) -> str:
    if one["being_undone"]:
        return "being undone"
    return "replaced" if one["replaced"] else str(one["status"])
