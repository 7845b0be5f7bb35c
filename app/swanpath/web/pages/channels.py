"""Channels: what each channel or campaign added, beside what the rules give it."""

import math
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field, ValidationError

from swanpath.domain.errors import InvalidInput, SwanpathError
from swanpath.http import downloads
from swanpath.reports.building import THIN_BELOW
from swanpath.reports.formats import CONTROLS, by_note, to_csv
from swanpath.reports.handout import to_html
from swanpath.schemas.models import ModelInfo
from swanpath.schemas.reports import (
    LEARNED,
    METHOD_NAMES,
    Method,
    MethodReport,
    Report,
    ReportQuery,
    Revision,
    Running,
)
from swanpath.schemas.values import Text
from swanpath.services import profiles, reports
from swanpath.web import lines
from swanpath.web.plots import channels as plots
from swanpath.web.rendering import CurrentView, View, first_fault

router = APIRouter()

_RULES = [method for method in METHOD_NAMES if method not in LEARNED]


class Filters(BaseModel):
    model: Text | None = None
    by: Literal["channel", "campaign"] = "channel"
    # As typed, so that a bad date is explained beside the form.
    start: str = Field(default="", alias="from")
    end: str = Field(default="", alias="to")
    compare: Method = "last-touch"
    calibrated: bool = True
    customers: Literal["all", "new", "returning"] = "all"
    merge_repeats: bool = False
    sort: lines.Order = "credit"
    find: str = ""
    page: int = Field(default=1, ge=1)
    format: Literal["html", "csv", "report"] = "html"
    # Only the page that waits for a report sends it.
    revision: Revision = Field(default=None, exclude=True)

    def link(self, view: View, **changes: object) -> str:
        kept = self.model_dump(by_alias=True, exclude_defaults=True)
        return view.link("channels", **kept | changes)


@router.get("/channels")
def channels_page(view: CurrentView, filters: Annotated[Filters, Query()]) -> Response:
    if view.dataset is None:
        return view.render("no_data.html", page="channels")
    model = view.model(filters.model)
    page = partial(
        view.render,
        "channels.html",
        filters=filters,
        here=partial(filters.link, view),
        model=model,
        versions=view.versions(),
        rules=_RULES,
    )
    try:
        report, left_out = _report(view, model, filters)
    except ValidationError as error:
        return page(report=None, error=first_fault(error))
    except SwanpathError as error:
        return page(report=None, error=error.worded("pages"))
    if isinstance(report, Running):
        return page(report=None, error=None, revision=report.revision)
    if filters.format == "csv":
        return downloads.spreadsheet(f"credit-by-{filters.by}", to_csv(report))
    if filters.format == "report":
        return downloads.document(
            "report", to_html(report, view.dataset, (filters.start, filters.end))
        )
    return page(report=report, error=None, **_contents(filters, report, left_out))


def _report(
    view: View, model: ModelInfo | None, filters: Filters
) -> tuple[Report | Running, list[str]]:
    """By every method that is possible, with a note on any that had to be left out."""
    learned = profiles.learned_methods(view.service, model.id) if model else []

    def by(rules: list[str]) -> Report | Running:
        dates = {"from": filters.start or None, "to": filters.end or None}
        compare = {"compare": filters.compare} if filters.compare in rules else {}
        asked = (
            filters.model_dump(include={"by", "calibrated", "customers", "merge_repeats"})
            | dates
            | compare
        )
        query = ReportQuery.model_validate({"method": [*learned, *rules], "top_paths": 0, **asked})
        model_id = model.id if model else None
        return reports.attribution_report(
            view.service, view.dataset, model_id, query, filters.revision
        )

    try:
        return by(_RULES), []
    except InvalidInput as error:
        # Markov alone refuses too many campaigns. Any other refusal comes again.
        return by([rule for rule in _RULES if rule != "markov"]), [f"Markov is left out: {error}"]


def _contents(filters: Filters, report: Report, left_out: list[str]) -> dict[str, Any]:
    sections: list[MethodReport] = [report, *report.other_methods]
    rules = {s.method: s for s in report.other_methods if s.method not in LEARNED}
    compared = rules.get(filters.compare) or rules.get("last-touch") or rules["first-touch"]
    every = lines.lines_of(sections, compared, filters.by)
    charted = lines.charted(every, report.finding.key)
    # A conversion with no value counts as 1, which would make a meaningless return.
    has_values = not math.isclose(report.total.value, report.total.conversions)
    priced = [line for line in charted if line.main.roas is not None and has_values]
    sheet = lines.sheet(every, filters.sort, filters.find.strip(), filters.page)
    return {
        "sections": sections,
        "compared": compared,
        "warnings": [*_warnings(sections), *left_out],
        "sheet": sheet,
        "notes": by_note(line.main for line in sheet.lines),
        "is_doubted": any(line.main.evidence == "doubtful" for line in charted),
        "CONTROLS": CONTROLS,
        "charted": len(charted),
        "is_thin": any(line.main.too_little_data for line in charted),
        "THIN_BELOW": THIN_BELOW,
        "has_values": has_values,
        "has_spend": any(row.spend is not None for row in report.rows),
        "credit_plot": plots.credit(charted, report, compared),
        "return_plot": plots.returns(priced, report, compared) if priced else None,
    }


def _warnings(sections: list[MethodReport]) -> list[str]:
    """One that is not about the first method says which method it is about."""
    shown = {text: text for text in sections[0].warnings}
    for section in sections[1:]:
        for text in section.warnings:
            shown.setdefault(text, f"{METHOD_NAMES[section.method]}: {text}")
    return list(shown.values())
