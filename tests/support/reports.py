"""Reports made without a server."""

from typing import get_args

from swanpath.attribution.shapley import learned_shares
from swanpath.reports.building import ReportModel, build_report
from swanpath.reports.pending import Pending
from swanpath.reports.segment import Segment
from swanpath.schemas.reports import LEARNED, Method, ReportQuery
from tests.support.data import parsed, path

METHODS = list(get_args(Method))
RULES = [method for method in METHODS if method not in LEARNED]


def won(channels, **fields):
    return path(*channels, converted=True, **fields)


def lost(channels, **fields):
    return path(*channels, **fields)


def report(journeys, method, model=None, spend=(), timezone="UTC", **query):
    segment = Segment.of(parsed(journeys), spend)

    def shares(how, rows):
        return learned_shares(model, segment.take(rows), how)

    learned = model and ReportModel("m", model, [], shares, Pending.of(segment, model))
    return build_report(segment, ReportQuery(method=method, **query), timezone, learned)


def column(section, name="conversions"):
    return {row.key: getattr(row, name) for row in section.rows}


def sections(whole):
    return [whole, *whole.other_methods]
