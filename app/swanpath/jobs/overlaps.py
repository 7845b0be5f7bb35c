"""How what an import has staged meets what the dataset holds: warnings, and refusals."""

import math
from collections.abc import Iterable

from sqlalchemy.orm import Session

from swanpath.domain.errors import Conflict
from swanpath.domain.journey import Journey
from swanpath.ingest.findings import Findings
from swanpath.storage import covering, events, journeys
from swanpath.storage.sources import View


def judge_events(
    session: Session, view: View, source_pk: int, stitched_pk: int, findings: Findings
) -> None:
    """`view` is the dataset with the import."""
    conversions = journeys.totals_of_source(session, stitched_pk).conversions
    overlap, tally = events.overlap(session, view, source_pk), findings.tally
    tally("Duplicate events, which were stored before and count once", overlap.again)
    tally(
        "Events that replace one with the same id but another user or time (if the ids are "
        "mere row numbers, undo this import and map `event_id` to null)",
        overlap.changed,
    )
    tally(
        "Conversions that repeat an order's id, so that their values were not added",
        overlap.repeated_orders,
    )
    if not conversions:
        findings.warn(
            "None of these users has a conversion. If the file has some, map `converted` or "
            "set `conversion_events`."
        )
    untouched = journeys.totals_of_source(session, stitched_pk, touches=0).conversions
    if untouched > conversions / 2:
        findings.warn(
            "Most of the conversions have no touch before them. Import the touches too, and "
            "check that both files name their users alike."
        )


def judge_journeys(
    session: Session, view: View, source_pk: int, shape: str, findings: Findings
) -> None:
    """`view` is what will remain of the dataset beside the import."""
    covered, stitched_id = covering.count(session, view, source_pk)
    if not covered:
        return
    if stitched_id is not None:
        raise journeys.only_through_events(stitched_id)
    if shape == "touches":
        _require_whole_journeys(covering.some_pairs(session, view, source_pk))
    if shape == "paths" and covering.covers_half_a_path(session, view, source_pk):
        raise Conflict(
            "The dataset holds other counts for these paths, and the file would replace only "
            "some of them. Use mode=replace; or, to add up two periods, give the tables a date "
            "column or join them into one file."
        )
    findings.tally(
        "Journeys that replace a stored one with the same id or path, and are not added to it",
        covered,
    )


def _require_whole_journeys(pairs: Iterable[tuple[Journey, Journey]]) -> None:
    """Exports that are cut by date each hold only a part of a journey."""
    for old, new in pairs:
        before, now = (one.touches[0].time if one.touches else math.inf for one in (old, new))
        if before is not None and now is not None and before < now:
            raise Conflict(
                f"The file lacks the first touches of the stored journey {old.id!r}. "
                "Put all of a journey's rows in one file; or import both files as events, "
                "with `user_id` mapped to the journey's id and `journey_id` to null."
            )
