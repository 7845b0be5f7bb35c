"""Reports made without a server."""

from typing import get_args

from swanpath.credit.learned import learned_shares
from swanpath.credit.report.build import Advisor, build_report
from swanpath.credit.report.ledger import Ledger
from swanpath.credit.report.outlook import Outlook
from swanpath.credit.report.query import LEARNED, Method, ReportQuery
from tests.support.data import parsed, path

METHODS = list(get_args(Method))
RULES = [method for method in METHODS if method not in LEARNED]


def won(channels, **fields):
    return path(*channels, converted=True, **fields)


def lost(channels, **fields):
    return path(*channels, **fields)


def report(journeys, method, model=None, spend=(), timezone="UTC", **query):
    ledger = Ledger.of(parsed(journeys), spend)

    def shares(how, rows):
        return learned_shares(model, ledger.take(rows), how)

    advisor = model and Advisor("m", model, [], shares, Outlook.of(ledger, model))
    return build_report(ledger, ReportQuery(method=method, **query), timezone, advisor)


def column(section, name="conversions"):
    return {row.key: getattr(row, name) for row in section.rows}


def sections(whole):
    return [whole, *whole.other_methods]
