"""Reports made without a server."""

from typing import get_args

from swanpath.attribution.scoring import Scorer
from swanpath.columnar.partition import Partition, Span
from swanpath.columnar.scope import ReportData
from swanpath.reports.building import ReportModel, build_report, what_to_sum
from swanpath.reports.sums import sum_up
from swanpath.schemas.reports import LEARNED, Method, ReportQuery
from tests.support.data import parsed, path

METHODS = list(get_args(Method))
RULES = [method for method in METHODS if method not in LEARNED]


def won(channels, **fields):
    return path(*channels, converted=True, **fields)


def lost(channels, **fields):
    return path(*channels, **fields)


def report(journeys, method, model=None, spend=(), timezone="UTC", **query):
    """In two partitions, so that every test of a report also tests how sums are joined."""
    keyed = list(enumerate(parsed(journeys)))
    parts = [Partition.of(some) for some in (keyed[::2], keyed[1::2]) if some]
    span = Span.joined([part.span for part in parts])
    data = ReportData(lambda: parts, spend, span, lambda key: keyed[key][1].id)
    asked = ReportQuery(method=method, **query)
    sums = sum_up(data, what_to_sum(asked, timezone), model and Scorer("m", model))
    learned = model and ReportModel("m", model.manifest.config, [])
    return build_report(sums, asked, timezone, learned, complete_to=0)


def column(section, name="conversions"):
    return {row.key: getattr(row, name) for row in section.rows}


def sections(whole):
    return [whole, *whole.other_methods]
