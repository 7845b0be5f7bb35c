"""`swanpath lift`: experiments that hold a channel out."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from swanpath.cli import options
from swanpath.cli.connecting import connected
from swanpath.cli.exports import Output, download, format_of
from swanpath.cli.terminal import (
    CommandFailed,
    ExitCode,
    confirm,
    done,
    figure,
    print_fields,
    print_table,
    say,
    show,
    span,
    warn,
)

app = typer.Typer(
    no_args_is_help=True, help="Record, read and design experiments, which correct the model."
)

_STATED, _FILE = "A stated result", "A file"
_WHOLE = "z,.1f"

Channels = Annotated[list[str] | None, typer.Option("--channel", help="Repeat it for several.")]
Campaigns = Annotated[list[str] | None, typer.Option("--campaign", help="Narrows the channels.")]
HoldoutShare = Annotated[float | None, typer.Option(help="The share held out, such as 0.2.")]
Stated = Annotated[float | None, typer.Option(rich_help_panel=_STATED)]
Column = Annotated[str | None, typer.Option(metavar="NAME", rich_help_panel=_FILE)]


@app.command()
def add(
    start: Annotated[str, typer.Option("--from", help="The first day, as YYYY-MM-DD.")],
    end: Annotated[str, typer.Option("--to", help="The last day.")],
    channels: Channels = None,
    campaigns: Campaigns = None,
    name: str | None = None,
    conversions_until: Annotated[
        str | None, typer.Option(help="The last day on which conversions count.")
    ] = None,
    spend: Annotated[float | None, typer.Option(help="That it covered, if not all.")] = None,
    holdout_share: HoldoutShare = None,
    assign: Annotated[bool, typer.Option("--assign", help="Let a hash choose the groups.")] = False,
    arms: Annotated[
        str | None, typer.Option(help="JSON, or a file of it: each arm's role, counts or channels.")
    ] = None,
    conversions: Annotated[
        float | None, typer.Option(help="That the ads caused.", rich_help_panel=_STATED)
    ] = None,
    standard_error: Stated = None,
    interval: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", rich_help_panel=_STATED)
    ] = None,
    confidence: Annotated[
        float | None, typer.Option(help="Of the interval; 0.9 by default.", rich_help_panel=_STATED)
    ] = None,
    value: Stated = None,
    assignments: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="Of user_id and group.", rich_help_panel=_FILE
        ),
    ] = None,
    regions: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="Of date, region, conversions and group.",
            rich_help_panel=_FILE,
        ),
    ] = None,
    holdout: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The group that was held out.", rich_help_panel=_FILE),
    ] = None,
    group_column: Column = None,
    user_column: Column = None,
    region_column: Column = None,
    date_column: Column = None,
    conversions_column: Column = None,
    value_column: Column = None,
    earlier_column: Column = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
    dataset: options.Dataset = "default",
    strict: options.Strict = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Record an experiment: a stated result, counts, a file, or one that is yet to run."""
    from swanpath.cli import arguments
    from swanpath.client import steps
    from swanpath.schemas.experiments import Definition

    lift = steps.chosen(
        conversions=conversions,
        standard_error=standard_error,
        interval=interval,
        confidence=confidence,
        value=value,
    )
    given = [one for one in (lift, assignments, regions, assign) if one]
    if len(given) > 1 or not (given or arms) or (arms and holdout):
        raise CommandFailed(
            "Give one of --conversions, --assignments, --regions, --assign, or --arms with counts. "
            "A file may have either --holdout or --arms beside it.",
            ExitCode.USAGE,
        )
    held_out = [{"name": holdout, "role": "holdout"}] if holdout else None
    definition = steps.chosen(
        name=name,
        channels=channels,
        campaigns=campaigns,
        start=start,
        end=end,
        conversions_until=conversions_until,
        spend=spend,
        holdout_share=holdout_share,
        assign=assign,
        lift=lift or None,
        arms=arguments.parsed_json(arms, "--arms") if arms else held_out,
    )
    arguments.checked(Definition, **definition)
    reading = steps.chosen(
        group_column=group_column,
        user_column=user_column,
        region_column=region_column,
        date_column=date_column,
        conversions_column=conversions_column,
        value_column=value_column,
        earlier_column=earlier_column,
        date_order=date_order,
        decimal=decimal,
    )
    with connected(url, key, dataset, jobs="report") as api, ExitStack() as stack:
        path, kind = assignments or regions, "assignments" if assignments else "regions"
        file = (kind, stack.enter_context(path.open("rb"))) if path else None
        _print(steps.record_experiment(api, definition, file, reading), as_json, strict)


@app.command("list")
def list_(
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """The experiments, beside what the model claims."""
    from swanpath.client import steps

    with connected(url, key, dataset, jobs="report") as api:
        show(steps.experiments(api), as_json, _print_all)


@app.command("show")
def show_(
    id: options.Id,
    strict: options.Strict = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """One experiment's result and checks."""
    from swanpath.client import steps

    with connected(url, key, jobs="report") as api:
        _print(steps.experiment(api, id), as_json, strict)


@app.command()
def design(
    channels: Channels = None,
    campaigns: Campaigns = None,
    holdout_share: HoldoutShare = None,
    days: Annotated[int | None, typer.Option(help="28 by default.")] = None,
    power: Annotated[float | None, typer.Option(help="0.8 by default.")] = None,
    dataset: options.Dataset = "default",
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Which channel to test next, what the test could detect, and what it would cost."""
    from swanpath.cli import arguments
    from swanpath.client import steps
    from swanpath.schemas.experiments import DesignRequest

    asked = steps.chosen(
        channels=channels, campaigns=campaigns, holdout_share=holdout_share, days=days, power=power
    )
    arguments.checked(DesignRequest, **asked)
    with connected(url, key, dataset, jobs="report") as api:
        show(api.call("POST", "/experiments/design", json=asked), as_json, _print_design)


@app.command()
def groups(
    id: options.Id,
    file: Output,
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Write each user's group to a file, for a mail or ad system."""
    query = {"format": format_of(file, yes)}
    with connected(url, key) as api:
        download(api, "/experiments/{}/assignments", query, file, id)
    done({"file": str(file), "warnings": []}, as_json, f"Wrote {file}.")


@app.command()
def delete(
    id: options.Id,
    yes: options.Yes = False,
    as_json: options.Json = False,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Delete it with its assignments. It corrects the model no more."""
    confirm(f"delete the experiment {id} and its assignments", yes)
    with connected(url, key) as api:
        api.call("DELETE", "/experiments/{}", id)
    done({"deleted": id}, as_json, f"Deleted {id}.")


def _print(experiment: Any, as_json: bool, strict: bool) -> None:
    show(experiment, as_json, _print_one)
    warn(experiment["warnings"], apart=as_json, strict=strict)
    if experiment["error"]:
        raise CommandFailed(experiment["error"], ExitCode.JOB_FAILED)


def _print_one(experiment: Any) -> None:
    say(f"{experiment['id']}: {experiment['name']}, {experiment['start']} to {experiment['end']}")
    if (result := experiment["result"]) is None:
        say(experiment["note"] or "")
        return
    say(result["summary"])
    for arm in result["arms"]:
        say()
        print_fields(
            {
                "arm": f"{arm['name']} ({', '.join([*arm['channels'], *arm['campaigns']])})",
                "added conversions": _estimate(arm, "conversions", _WHOLE),
                "added value": _estimate(arm, "value", "z,.0f"),
                "relative lift": _estimate(arm, "relative_lift", "z.1%"),
                "cost of each": _estimate(arm, "cost_per_conversion", ",.2f"),
                "the model claims": _estimate(arm, "model_conversions", _WHOLE),
                "weight in the report": f"{arm['weight']:.0%}" if result["model_id"] else None,
            }
        )
    say()
    passed = [check["name"] for check in experiment["checks"] if check["status"] == "pass"]
    say(f"Intervals are 90%. Checks passed: {', '.join(passed) or 'none'}.")


def _estimate(arm: Any, name: str, form: str) -> str | None:
    if arm[name] is None:
        return None
    low, high = arm[f"{name}_interval"]
    ends = f"at least {figure(low, form)}" if high is None else span((low, high), form)
    return f"{figure(arm[name], form)} ({ends})"


def _print_all(experiments: list[Any]) -> None:
    def cells(one: Any) -> list[str]:
        result = one["result"] or {}
        return [
            *(one["id"], one["name"], f"{one['start']} to {one['end']}", one["status"]),
            figure(result.get("conversions"), _WHOLE),
            span(result.get("conversions_interval"), _WHOLE),
            figure(result.get("model_conversions"), _WHOLE),
            "yes" if result.get("used") else "no",
        ]

    header = ["id", "name", "dates", "status", "added", "90% interval", "model", "used"]
    print_table(header, map(cells, experiments), left=range(4))


def _print_design(design: Any) -> None:
    rows = (
        [one["channel"], one["evidence"] or "", figure(one["spend"]), f"{one['doubt']:.0%}"]
        for one in design["worth_testing"]
    )
    print_table(["worth testing", "evidence", "spend", "in doubt"], rows, left=(0, 1))
    say()
    say(design["advice"])
    print_fields(
        {
            "power": f"{design['power']:.0%}",
            "smallest relative lift": figure(design["smallest_relative_lift"], ".1%") or None,
            "chance of detecting the model's": figure(design["chance_of_detecting"], ".0%") or None,
            "value lost": figure(design["value_lost"], ",.0f") or None,
        }
    )
