"""Exports of credit to ad platforms. Each is kept, so that the next one sends only what is new."""

import math
from collections import Counter
from dataclasses import asdict, fields

from sqlalchemy import ColumnElement, Select, func, insert, select
from sqlalchemy.orm import Session

from swanpath.domain.errors import Conflict
from swanpath.domain.journey import DAY
from swanpath.exports import platforms
from swanpath.exports.platforms import Conversion, Line
from swanpath.schemas.platforms import (
    PlatformExport,
    PlatformFile,
    PlatformRequest,
    PlatformSummary,
)
from swanpath.schemas.values import Page
from swanpath.services import exports, models
from swanpath.services.service import Service
from swanpath.storage import change_log, datasets, journeys, receipts, records
from swanpath.storage.database import now
from swanpath.storage.receipts import Attempt
from swanpath.storage.tables import DatasetRow, PlatformExportRow, PlatformLineRow

_LINE = [getattr(PlatformLineRow, one.name) for one in fields(Line)]


def make(
    service: Service, asked: PlatformRequest, attempt: Attempt | None = None
) -> PlatformExport:
    dataset, crediting = exports.crediting_for(service, asked)
    model_id = crediting.scorer.model_id if crediting.scorer else None
    with service.database.read() as session:
        if note := receipts.find(session, attempt):
            return _describe(records.get(session, PlatformExportRow, note["id"]))
        # What the dataset has let go of was not refunded.
        kept = session.get_one(DatasetRow, dataset.events_pk or dataset.pk).keep_days
        since = math.ceil(now(session) - DAY * min(asked.days, kept or asked.days))
        wanted: dict[Conversion, Line] = {}
        # A line's time can be a second after its order's.
        for some in journeys.won_since(session, dataset.pk, since - 1, exports.JOURNEYS_AT_ONCE):
            wanted |= platforms.lines_of(crediting.orders(some), asked.platform, since)
        model = models.ready_model(session, None, model_id) if model_id else None
        warnings = models.warnings_of(model) if model else []
    with service.database.write() as session:
        locked = datasets.get(session, str(dataset.name), lock=True)
        if note := receipts.find(session, attempt):
            return _describe(records.get(session, PlatformExportRow, note["id"]))
        earlier = _alike(locked.pk, asked.platform, asked.conversion_name)
        recent = _lines(
            session, PlatformLineRow.export_pk.in_(earlier), PlatformLineRow.time >= since
        )
        told = {(one.click_id, one.time): one for one in recent}
        lines, counts = platforms.news(wanted, told)
        if locked.revision != dataset.revision:
            lines = _of_those_still_there(session, locked.pk, lines)
        if not wanted:
            warnings.append(
                f"No order of the last {asked.days:g} days has credit for a touch with a "
                f"{platforms.CLICK_IDS[asked.platform]}."
            )
        if counts["closed"]:
            warnings.append(
                f"{counts['closed']:,} conversions have credit again after they were retracted, "
                "which the platform cannot be told."
            )
        actions = Counter(one.action for one in lines)
        if actions["retract"] > actions["restate"] + counts["unchanged"]:
            warnings.append(
                "This retracts most of what the platform has, which cannot be sent again. If data "
                "is only missing for now, delete this export and do not upload it."
            )
        warnings += _about_the_last(session, earlier, asked)
        summary = PlatformSummary(
            method=asked.method,
            model_id=model_id,
            amount=asked.amount,
            currency=locked.currency,
            added=actions["add"],
            restated=actions["restate"],
            retracted=actions["retract"],
            unchanged=counts["unchanged"],
            warnings=warnings,
        )
        own = asked.model_dump(include={"platform", "conversion_name"})
        own |= {"summary": summary.model_dump(), "created_at": now(session)}
        row = records.add(session, PlatformExportRow, "x", dataset=locked, **own)
        if lines:
            rows = [asdict(one) | {"export_pk": row.pk} for one in lines]
            session.execute(insert(PlatformLineRow).execution_options(render_nulls=True), rows)
        change_log.record(session, locked, "export.made", f"{row.id}: {row.platform}")
        receipts.add(session, attempt, locked.pk, {"id": row.id})
        return _describe(row)


def get(service: Service, export_id: str) -> PlatformExport:
    with service.database.read() as session:
        return _describe(records.get(session, PlatformExportRow, export_id))


def file_of(service: Service, export_id: str, which: PlatformFile) -> tuple[str, str]:
    """Returns a file's name without its ending, and its text."""
    with service.database.read() as session:
        row = records.get(session, PlatformExportRow, export_id)
        lines = _lines(session, PlatformLineRow.export_pk == row.pk)
        return f"{row.platform}-{which}-{row.id}", platforms.to_file(_describe(row), lines, which)


def page(
    service: Service, dataset_name: str, cursor: int | None, size: int
) -> Page[PlatformExport]:
    with service.database.read() as session:
        rows = records.page(session, PlatformExportRow, dataset_name, cursor, size)
        return rows.map(_describe)


def delete(service: Service, export_id: str) -> None:
    """Forgets the latest export, so that the next one has its lines again."""
    with service.database.write() as session:
        row = records.get(session, PlatformExportRow, export_id, lock=True)
        alike = _alike(row.dataset_pk, row.platform, row.conversion_name).subquery()
        if session.scalar(select(func.max(alike.c.pk))) != row.pk:
            raise Conflict("Later exports build on this one. Delete those first.")
        change_log.record(session, row.dataset, "export.deleted", row.id)
        session.delete(row)


def _lines(session: Session, *conditions: ColumnElement[bool]) -> list[Line]:
    """Returns the stored lines that meet the conditions, the oldest export's first."""
    order = (PlatformLineRow.export_pk, PlatformLineRow.time, PlatformLineRow.click_id)
    return [
        Line(*one) for one in session.execute(select(*_LINE).where(*conditions).order_by(*order))
    ]


def _alike(dataset_pk: int, platform: str, name: str) -> Select[int]:
    return select(PlatformExportRow.pk).filter_by(
        dataset_pk=dataset_pk, platform=platform, conversion_name=name
    )


def _about_the_last(session: Session, earlier: Select[int], asked: PlatformRequest) -> list[str]:
    """Warns if the method or amount differs from the last export's, which restates all."""
    last_pk = session.scalar(earlier.order_by(PlatformExportRow.pk.desc()).limit(1))
    last = session.get_one(PlatformExportRow, last_pk).summary if last_pk else {}
    return [
        f"The last export's {name} was {last[name]}, and this one's is {new}. If that is not "
        "meant, delete this export and do not upload it."
        for name, new in (("method", asked.method), ("amount", asked.amount))
        if last.get(name, new) != new
    ]


def _of_those_still_there(session: Session, dataset_pk: int, lines: list[Line]) -> list[Line]:
    """Drops the lines of people who were erased while the credit was worked out."""
    users = {one.user_id for one in lines if one.user_id}
    there = {None, *journeys.buyers_among(session, dataset_pk, users)}
    return [one for one in lines if one.action == "retract" or one.user_id in there]


def _describe(row: PlatformExportRow) -> PlatformExport:
    return records.described(PlatformExport, row, **row.summary)
