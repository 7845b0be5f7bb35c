"""`swanpath report`, of files or of a stored dataset."""

from pathlib import Path
from typing import Annotated

import typer

from swanpath.cli import options
from swanpath.cli.connecting import connected, require_dataset
from swanpath.cli.terminal import CommandFailed, ExitCode, progress_bar
from swanpath.domain import limits
from swanpath.domain.training import TrainingConfig

_FILES = "Only with files"


def report(
    files: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, dir_okay=False, metavar="FILE", help=options.FILE_KINDS),
    ] = None,
    dataset: Annotated[str | None, typer.Option(help="A stored one, in place of files.")] = None,
    model: options.Model = None,
    method: Annotated[
        str,
        typer.Option(help="One, or several with commas. incremental and attention need a model."),
    ] = "incremental",
    kind: options.Format = "table",
    by: Annotated[str, typer.Option(help="Or campaign, day, week or a touch feature.")] = "channel",
    start: Annotated[
        str | None, typer.Option("--from", help="The first day, as YYYY-MM-DD.")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", help="The last day.")] = None,
    timezone: Annotated[
        str | None, typer.Option(help="Of the days, and of a file's times that have no offset.")
    ] = None,
    strict: options.Strict = False,
    as_json: options.Json = False,
    half_life_days: options.HalfLife = None,
    first_weight: options.EndWeight = None,
    last_weight: options.EndWeight = None,
    direct: options.Direct = None,
    order: Annotated[
        int | None, typer.Option(help="For markov; 1 by default.", rich_help_panel=options.RULES)
    ] = None,
    spend: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="A table of date, channel and cost.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    lookback_days: Annotated[
        float | None, typer.Option(help="For events; 30 by default.", rich_help_panel=_FILES)
    ] = None,
    channel_rules: Annotated[
        str | None,
        typer.Option(
            help="JSON, or a file of it, that maps source and medium to channels.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    members: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=limits.MEMBERS,
            help=f"{TrainingConfig.members} by default.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**63 - 1, rich_help_panel=_FILES)] = None,
    mapping: options.Mappings = None,
    on_error: options.OnError = "fail",
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Each channel's credit: from files, with nothing kept, or from a stored dataset."""
    from swanpath.cli import arguments
    from swanpath.cli.channel_table import print_report
    from swanpath.schemas.datasets import DatasetChanges
    from swanpath.schemas.reports import Report, ReportQuery

    kind = options.format_of(kind, as_json)
    asked = {
        "method": method,
        "by": by,
        "from": start,
        "to": end,
        "timezone": timezone,
        "half_life_days": half_life_days,
        "first_weight": first_weight,
        "last_weight": last_weight,
        "direct": direct,
        "order": order,
    }
    if files:
        _refuse("is for a stored dataset, not for files", dataset=dataset, model=model, url=url)
        from swanpath.cli.file_report import Request, report_of_files

        rules = channel_rules and arguments.parsed_json(channel_rules, "--channel-rules")
        request = Request(
            files=arguments.with_mappings(
                files, mapping, date_order=date_order, decimal=decimal, timezone=timezone
            ),
            on_error=on_error,
            spend=spend,
            dataset=arguments.checked(
                DatasetChanges, lookback_days=lookback_days, timezone=timezone, channel_rules=rules
            ),
            training=TrainingConfig(
                members=members or TrainingConfig.members, seed=seed or TrainingConfig.seed
            ),
            query=arguments.checked(ReportQuery, **asked),
        )
        result = report_of_files(request)
    elif dataset is None and model is None and url is None:
        # An empty list of files in a script must not pass for some other data's report.
        raise CommandFailed(
            "Give files, or --dataset NAME for a stored one, such as default.", ExitCode.USAGE
        )
    else:
        _refuse(
            "is for files, not for a stored dataset",
            spend=spend,
            lookback_days=lookback_days,
            channel_rules=channel_rules,
            members=members,
            seed=seed,
            mapping=mapping,
            on_error=None if on_error == "fail" else on_error,
            date_order=date_order,
            decimal=decimal,
        )
        arguments.checked(ReportQuery, **asked)
        with connected(url, key, dataset) as api, progress_bar("Giving credit"):
            require_dataset(api)
            answer = api.computed("/reports/attribution", asked | {"model_id": model})
        result = Report.model_validate(answer)
    print_report(result, kind, strict)


def _refuse(reason: str, **given: object) -> None:
    """An option that was quietly ignored would give another report than the one asked for."""
    for name, value in given.items():
        if value is not None:
            raise CommandFailed(f"--{name.replace('_', '-')} {reason}.", ExitCode.USAGE)
