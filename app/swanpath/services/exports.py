"""Streams a dataset out. Each export is of one moment, however long it takes."""

from collections.abc import Generator

from swanpath.domain.errors import Conflict, InvalidInput
from swanpath.reports.exports import credit_rows, touch_rows, write_frames
from swanpath.schemas.journeys import JourneyOut
from swanpath.schemas.reports import LEARNED, Format, Method, RuleOptions
from swanpath.services import experiments, reports
from swanpath.services.service import Service
from swanpath.storage import datasets, features, journeys
from swanpath.tasks.answering import has_failed

Pieces = Generator[bytes, None, None]

JOURNEYS_AT_ONCE = 5_000


def of_journeys(service: Service, dataset_name: str, kind: Format) -> Pieces:
    """JSON Lines holds whole journeys, and the other formats a row for each touch."""
    with service.database.read() as session:
        dataset_pk = datasets.get(session, dataset_name).pk
        batches = journeys.in_batches(session, dataset_pk, JOURNEYS_AT_ONCE)
        if kind == "jsonl":
            for some in batches:
                lines = (JourneyOut.model_validate(one).model_dump_json() + "\n" for one in some)
                yield "".join(lines).encode()
        else:
            kinds = features.kinds(session, dataset_pk)
            yield from write_frames((touch_rows(some, kinds) for some in batches), kind)


def of_credit(
    service: Service,
    dataset_name: str | None,
    model_id: str | None,
    method: Method,
    options: RuleOptions,
    kind: Format,
    calibrated: bool = True,
) -> Pieces:
    if method == "markov":
        raise InvalidInput(
            "markov credits channels, not touches", "method", code="no-credit-by-touch"
        )
    with service.database.read() as session:
        dataset, row = reports.subject(session, dataset_name, model_id, [method])
    calibration = None
    if row and calibrated and method == "incremental":
        calibration = experiments.calibration(service, dataset, row)
    with service.database.read() as session:
        scorer = None
        if row and method in LEARNED:
            # These load PyTorch, which a rule does not need.
            from swanpath.model.encoder import input_kinds
            from swanpath.reports.scoring import Scorer

            model, stored = service.load_model(row.id), features.kinds(session, dataset.pk)
            for name, trained in input_kinds(model.manifest.encoder).items():
                if stored.get(name, trained) != trained:
                    raise Conflict(
                        f"Since the model was trained, {name} has become a {stored[name]}.",
                        code="feature-changed",
                    )
            scorer = Scorer(row.id, model, has_failed(row), calibration)
        batches = journeys.in_batches(session, dataset.pk, JOURNEYS_AT_ONCE)
        yield from write_frames(
            (credit_rows(some, method, options, scorer) for some in batches), kind
        )
