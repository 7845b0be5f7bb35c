"""Credit by click for an ad platform: what it has yet to be told, and its files.

A platform knows a conversion by its click id, its name and its time. It can be told a new value for
one, or to take it back, but not a new fraction; and one that was taken back stays so.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from swanpath.attribution.crediting import CreditedOrder
from swanpath.exports.spreadsheets import as_text
from swanpath.schemas.platforms import Platform, PlatformExport, PlatformFile

# A click id and a time.
Conversion = tuple[str, int]

CLICK_IDS: dict[Platform, str] = {"google-ads": "gclid", "microsoft-ads": "msclkid"}
_CREDIT_DIGITS = 4
_ADJUSTMENT = ("Adjustment Time", "Adjustment Type")


@dataclass(frozen=True, slots=True)
class Line:
    click_id: str
    time: int
    user_id: str | None
    credit: float
    value: float
    # Or `restate`, or `retract`.
    action: str = "add"


def lines_of(
    orders: Iterable[CreditedOrder], platform: Platform, since: float
) -> dict[Conversion, Line]:
    """Returns the credit by click and time. Pages of a visit that repeat a click's id add up."""
    found: dict[Conversion, Line] = {}
    for journey, worth, earners, _ in orders:
        if journey.converted_at is None:
            continue
        for touch, _, share, _ in earners:
            if click_id := touch.click_ids.get(CLICK_IDS[platform]):
                # A platform refuses a conversion that is not after its click.
                time = max(int(journey.converted_at), int(touch.time or 0) + 1)
                own = found.get((click_id, time), Line(click_id, time, journey.user_id, 0, 0))
                found[click_id, time] = replace(
                    own, credit=own.credit + share, value=own.value + share * worth
                )
    return {
        key: replace(one, credit=credit, value=round(max(one.value, 0), 2))
        for key, one in found.items()
        if one.time >= since and (credit := round(min(one.credit, 1), _CREDIT_DIGITS)) > 0
    }


def news(
    wanted: Mapping[Conversion, Line], told: Mapping[Conversion, Line]
) -> tuple[list[Line], Counter[str]]:
    """Returns the lines to send, and counts of those `unchanged`, or `closed` by a retraction."""
    lines, counts = [], Counter[str]()
    for key in sorted(wanted.keys() | told.keys(), key=lambda key: key[::-1]):
        new, old = wanted.get(key), told.get(key)
        if old is not None and old.action == "retract":
            counts["closed"] += new is not None
        elif old is None:
            lines.append(wanted[key])
        elif new is None:
            lines.append(replace(old, action="retract", credit=0, value=0))
        elif new.value != old.value:
            lines.append(replace(new, action="restate"))
        else:
            counts["unchanged"] += 1
    return lines, counts


def to_file(export: PlatformExport, lines: Sequence[Line], which: PlatformFile) -> str:
    own = [one for one in lines if (one.action == "add") == (which == "conversions")]
    file = io.StringIO()
    write = _google if export.platform == "google-ads" else _microsoft
    csv.writer(file).writerows(write(export, own, which))
    return file.getvalue()


def _google(
    export: PlatformExport, lines: list[Line], which: PlatformFile
) -> Iterable[Sequence[object]]:
    """Yields the rows of Google's template for external attribution, or for adjustments."""
    form, name = "%Y-%m-%d %H:%M:%S", as_text(export.conversion_name)
    known_by = ["Google Click ID", "Conversion Name", "Conversion Time"]
    header = ["Attributed Credit", "Conversion Value", "Conversion Currency"]
    if which == "conversions":
        yield [f"Parameters:Attribution Model = {_model_name(export)}"]
    else:
        header = [*_ADJUSTMENT, "Adjusted Value", "Adjusted Value Currency"]
    yield ["Parameters:TimeZone=+0000"]
    yield [*known_by, *header]
    for one in lines:
        start, money = [as_text(one.click_id), name, _time(one.time, form)], _money(export, one)
        if one.action == "add":
            yield [*start, f"{one.credit:.{_CREDIT_DIGITS}f}", *money]
        else:
            yield [*start, _adjusted_at(export, one, form), one.action.upper(), *money]


def _microsoft(
    export: PlatformExport, lines: list[Line], which: PlatformFile
) -> Iterable[Sequence[object]]:
    """Yields the rows of Microsoft's bulk file of Offline Conversion records, version 6.0."""
    form, name = "%Y-%m-%dT%H:%M:%SZ", as_text(export.conversion_name)
    header = ["Type", "Name", "Microsoft Click Id", "Conversion Name", "Conversion Time"]
    if which == "conversions":
        header += ["External Attribution Credit", "External Attribution Model"]
        header += ["Conversion Value", "Conversion Currency Code"]
    else:
        header += [*_ADJUSTMENT, "Adjustment Value", "Adjustment Currency Code"]
    yield header
    yield ["Format Version", "6.0", *[None] * (len(header) - 2)]
    for one in lines:
        start = ["Offline Conversion", None, as_text(one.click_id), name, _time(one.time, form)]
        if one.action == "add":
            told = [f"{one.credit:.{_CREDIT_DIGITS}f}", _model_name(export)]
        else:
            told = [_adjusted_at(export, one, form), one.action.title()]
        yield [*start, *told, *_money(export, one)]


def _model_name(export: PlatformExport) -> str:
    return f"Swanpath {export.method}"


def _money(export: PlatformExport, line: Line) -> list[str | None]:
    return [None, None] if line.action == "retract" else [f"{line.value:.2f}", export.currency]


def _adjusted_at(export: PlatformExport, line: Line, form: str) -> str:
    return _time(max(export.created_at, line.time + 1), form)


def _time(seconds: float, form: str) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(form)
