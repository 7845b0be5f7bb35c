"""`swanpath report`, of files or of a stored dataset."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from swanpath.cli import options
from swanpath.cli.connecting import (
    connected,
    one_exit_code,
    require_dataset,
    temporary_database,
    why_refused,
)
from swanpath.cli.datasets import put_spend
from swanpath.cli.exports import download, format_of
from swanpath.cli.imports import MappedFiles, import_files
from swanpath.cli.plans import usual_plan
from swanpath.cli.series import put_only_series
from swanpath.cli.terminal import (
    CommandFailed,
    ExitCode,
    figure,
    note,
    print_data,
    print_table,
    progress_bar,
    say,
    span,
    warn,
)
from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.domain.training import TrainingConfig

if TYPE_CHECKING:
    from swanpath.client.connection import Connection
    from swanpath.schemas.reports import MethodReport, Report
    from swanpath.schemas.series import SeriesMapping

_FILES = "Only with files"
_SUMS = {"baseline": "(no ad)", "unattributed": "(unattributed)", "filtered_out": "(filtered out)"}
_THIN = "*"
_INTERVAL = "90% interval"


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
    by: options.By = "channel",
    over: Annotated[
        Literal["day", "week", "month"] | None, typer.Option(help="Split each row by time.")
    ] = None,
    amount: options.Amount = None,
    repeat_days: options.RepeatDays = None,
    channel: options.Only = None,
    campaign: options.Only = None,
    touch_kind: options.Only = None,
    segment: options.Segment = None,
    save: Annotated[
        str | None, typer.Option(metavar="NAME", help="Keep it for good, in a stored dataset.")
    ] = None,
    start: options.From = None,
    end: options.To = None,
    timezone: Annotated[
        str | None, typer.Option(help="Of the days, and of a file's times that have no offset.")
    ] = None,
    compare: Annotated[
        str | None,
        typer.Option(
            help="The rule that the finding sets incremental beside; last-touch by default."
        ),
    ] = None,
    uncalibrated: options.Uncalibrated = False,
    html: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Also write one file to hand on, with any plan."),
    ] = None,
    yes: options.Yes = False,
    strict: options.Strict = False,
    as_json: options.Json = False,
    half_life_days: options.HalfLife = None,
    first_weight: options.EndWeight = None,
    last_weight: options.EndWeight = None,
    direct: options.Direct = None,
    order: Annotated[
        int | None, typer.Option(help="For markov; 1 by default.", rich_help_panel=options.RULES)
    ] = None,
    merge_repeats: options.MergeRepeats = False,
    customers: options.Customers = None,
    currency: options.Currency = None,
    rates: options.Rates = None,
    goal: Annotated[
        str | None, typer.Option(help="Such as sign_up, in place of sales.", rich_help_panel=_FILES)
    ] = None,
    spend: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="A table of date, channel and cost. Repeat it. The report then ends with a plan.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    series: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="A table by date of controls, such as promotions, or of earlier history.",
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
            help=f"By default, as many as the credit needs, up to {TrainingConfig.members}.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**63 - 1, rich_help_panel=_FILES)] = None,
    controls: options.Controls = None,
    mapping: options.Mappings = None,
    on_error: options.OnError = "fail",
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
    url: options.Url = None,
    key: options.Key = None,
) -> None:
    """Each channel's credit: from files, with nothing kept, or from a stored dataset."""
    from swanpath.cli import arguments
    from swanpath.client import steps
    from swanpath.schemas.datasets import DatasetChanges
    from swanpath.schemas.reports import LEARNED, Report, ReportQuery

    kind = options.format_of(kind, as_json)
    headline = plan_id = None
    if html is not None:
        format_of(html, yes, ("html",))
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
        "merge_repeats": merge_repeats or None,
        "customers": customers,
        "compare": compare,
        "calibrated": False if uncalibrated else None,
        "over": over,
        "amount": amount,
        "repeat_days": repeat_days,
        "channel": channel,
        "campaign": campaign,
        "kind": touch_kind,
        "segment": segment,
    }
    if files or (series and dataset is None and model is None and url is None):
        _refuse(
            "is for a stored dataset, not for files",
            dataset=dataset,
            model=model,
            url=url,
            save=save,
        )
        rules = channel_rules and arguments.parsed_json(channel_rules, "--channel-rules")
        logs, tables = arguments.logs_and_series(
            files or [], series, mapping, date_order=date_order, decimal=decimal, timezone=timezone
        )
        changes = steps.chosen(lookback_days=lookback_days, timezone=timezone, channel_rules=rules)
        table = rates and arguments.parsed_json(rates, "--rates")
        changes |= steps.chosen(currency=currency, rates=table, goal=goal)
        arguments.checked(DatasetChanges, **changes)
        trains = bool(set(arguments.checked(ReportQuery, **asked).method).intersection(LEARNED))
        with (
            one_exit_code(),
            temporary_database() as settings,
            connected(
                None, None, jobs="training" if trains else "import", settings=settings
            ) as api,
        ):
            steps.change_dataset(api, changes)
            if spend:
                locale = logs[0][1] if logs else tables[0][1]
                stored = put_spend(api, spend, locale.date_order, locale.decimal, "replace")
                warn(stored["warnings"], apart=True)
            channels = _store(api, logs, tables, on_error)
            if trains:
                _train(api, steps.chosen(members=members, seed=seed, controls=controls))
            result = _fetch(api, asked)
            if (spend or channels) and any(s.controls for s in (result, *result.other_methods)):
                period: dict[str, Any] = {
                    "from": start,
                    "to": end,
                    "by": by if by == "campaign" else None,
                }
                period |= steps.chosen(amount=amount, repeat_days=repeat_days)
                headline, plan_id = usual_plan(api, **period)
            _hand_on(api, html, asked, plan_id)
    elif dataset is None and model is None and url is None:
        # An empty list of files in a script must not pass for some other data's report.
        raise CommandFailed(
            "Give files, or --dataset NAME for a stored one, such as default.", ExitCode.USAGE
        )
    else:
        _refuse(
            "is for files, not for a stored dataset",
            spend=spend,
            series=series,
            currency=currency,
            rates=rates,
            goal=goal,
            lookback_days=lookback_days,
            channel_rules=channel_rules,
            members=members,
            seed=seed,
            controls=controls,
            mapping=mapping,
            on_error=None if on_error == "fail" else on_error,
            date_order=date_order,
            decimal=decimal,
        )
        arguments.checked(ReportQuery, **asked)
        with connected(url, key, dataset, jobs="report") as api:
            require_dataset(api)
            if save is None:
                result = _fetch(api, asked | {"model_id": model})
            else:
                body = steps.chosen(**asked, model_id=model, name=save)
                with progress_bar(f"Saving {save}"):
                    result = Report.model_validate(
                        api.call("POST", "/reports/saved", json=body)["report"]
                    )
            _hand_on(api, html, asked | {"model_id": model}, None)
        note(f"Complete up to {datetime.fromtimestamp(result.complete_to, UTC):%F %T} UTC.")
    try:
        print_report(result, kind, strict)
    finally:
        if headline is not None:
            (say if kind == "table" else note)(headline)


def _store(
    api: "Connection",
    logs: MappedFiles,
    tables: Sequence[tuple[Path, "SeriesMapping"]],
    on_error: str,
) -> list[str]:
    """Imports the logs, and stores the series that may be among them. Returns its channels."""
    from swanpath.schemas.series import SeriesMapping

    channels: list[str] = []

    def put(path: Path, mapping: SeriesMapping) -> None:
        channels.extend(put_only_series(api, path, mapping)["channels"])

    for path, mapping in tables:
        put(path, mapping)
    query = {"on_error": on_error}
    import_files(api, logs, query, on_series=lambda path, said: put(path, SeriesMapping.like(said)))
    return channels


def _hand_on(
    api: "Connection", file: Path | None, query: dict[str, Any], plan_id: str | None
) -> None:
    if file is None:
        return
    if plan_id is not None:
        download(api, "/plans/{}", {"format": "html"}, file, plan_id)
    else:
        # The report has just been given, and any stored one will do.
        download(api, "/reports/attribution", query | {"format": "html", "revision": 0}, file)


def _refuse(reason: str, **given: object) -> None:
    """An option that was quietly ignored would give another report than the one asked for."""
    for name, value in given.items():
        if value is not None:
            raise CommandFailed(f"--{name.replace('_', '-')} {reason}.", ExitCode.USAGE)


def _train(api: "Connection", settings: dict[str, Any]) -> None:
    from swanpath.client import InvalidRequest, errors, steps

    try:
        model = api.call("POST", "/models", json=settings)
    except InvalidRequest as error:
        raise InvalidInput(
            f"{why_refused(error)} A rule, such as --method linear, needs no training."
        ) from None
    members = model["config"]["members"]
    doing = f"Training {members} members" if members else "Fitting the mix model"
    with progress_bar(doing) as advance:
        errors.require_ready(steps.finished(api, "/models/{}", model["id"], advance))


def _fetch(api: "Connection", query: dict[str, Any]) -> "Report":
    from swanpath.schemas.reports import Report

    with progress_bar("Giving credit"):
        answer = api.computed("/reports/attribution", query)
    if "finding" not in answer:
        message = f"{api.address} runs an older Swanpath than this command. Upgrade the server."
        raise CommandFailed(message, ExitCode.UNAVAILABLE)
    return Report.model_validate(answer)


def print_report(report: "Report", kind: str, strict: bool) -> None:
    from swanpath.exports.spreadsheets import to_csv

    sections = [report, *report.other_methods]
    if kind == "table":
        _print_table(report, sections)
    else:
        print_data(to_csv(report) if kind == "csv" else report.model_dump_json(indent=2) + "\n")
    if kind != "json":
        (say if kind == "table" else note)(
            f"{report.finding.headline} {report.finding.evidence}".strip()
        )
    warnings = (text for section in sections for text in section.warnings)
    warn(warnings, apart=kind != "table", strict=strict)


def _print_table(report: "Report", sections: Sequence["MethodReport"]) -> None:
    """The first method in full, and the credit of the others beside it."""
    from swanpath import formats
    from swanpath.schemas.reports import Amounts, Row

    unit, has_spend = report.unit, any(row.spend is not None for row in report.rows)
    # A mix model's figures are large and their intervals wide, so decimals would only add width.
    form = "z,.0f" if report.controls == "spend" else ",.2f"
    mixed = [section.method for section in sections if formats.has_mix(section)]

    def cells(amounts: Sequence[Amounts]) -> Iterator[tuple[str, str]]:
        """Each with the name of its column."""
        for section, own in zip(sections, amounts, strict=True):
            is_learned = section.baseline.conversions_interval is not None
            row = own if isinstance(own, Row) else None
            is_known = row is None or row.measured
            yield section.method, figure(getattr(own, unit), form) if is_known else "not measured"
            if is_learned:
                yield _INTERVAL, span(formats.interval_of(own, unit), form)
            if section.method in mixed:
                yield "estimator", formats.estimator(row) if row else ""
            if section.controls:
                yield "evidence", formats.verdict(row) if row else ""
            if section.experiments and unit != "value":
                yield "before", figure(row.uncalibrated_conversions if row else None, form)
            if section is report and unit != "value":
                yield report.amount, figure(own.value if is_known else None, form)
            if section is report and has_spend:
                spend = figure(row.spend if row else None, form)
                yield "spend", "unpaid" if row and formats.is_unpaid(row) else spend
                yield "ROAS", figure(row.roas if row else None)
                if is_learned:
                    yield _INTERVAL, span(row.roas_interval if row else None)

    lines: list[tuple[str, Sequence[Amounts]]] = [
        (
            " ".join(filter(None, [row.key or "(none)", row.period, _THIN * row.too_little_data])),
            rows,
        )
        for row, rows in zip(
            report.rows, zip(*(section.rows for section in sections), strict=True), strict=True
        )
    ]
    for part, label in _SUMS.items():
        amounts = [getattr(section, part) for section in sections]
        if any(one and abs(getattr(one, unit)) > 1e-6 for one in amounts):
            lines.append((label, amounts))
    totals = [section.total for section in sections]

    of_conversions = f"Conversions credited, and their value under {report.method}"
    say("Revenue credited" if unit == "value" else of_conversions)
    print_table(
        [report.by, *(name for name, _ in cells(totals))],
        ([label, *(cell for _, cell in cells(own))] for label, own in [*lines, ("Total", totals)]),
    )
    for told in report.self_reports:
        shares = ", ".join(f"{one.channel or 'no rule fits'} {one.share:.0%}" for one in told.rows)
        say(f"{told.share:.0%} of the orders have a {told.source.replace('_', ' ')}: {shares}.")
    if report.still_expected and (more := report.still_expected.conversions) >= 0.5:
        say(f"Open journeys are expected to bring {more:,.0f} more conversions.")
    if any(row.too_little_data for row in report.rows):
        say(f"{_THIN} Too few conversions to rely on.")
    for section in (section for section in sections if section.controls):
        say(formats.grounds(section))
        for why, rows in formats.by_note(section.rows).items():
            say(f"{formats.verdict(rows[0])}, {formats.named({row.key for row in rows})}: {why}")
        for test in section.experiments:
            say(
                f"Experiment {test.name!r}: {test.conversions:,.0f} conversions "
                f"({span(test.conversions_interval, 'z,.0f')}), where the model claims "
                f"{figure(test.model_conversions, 'z,.0f')}. Its weight is {test.weight:.0%}."
            )
