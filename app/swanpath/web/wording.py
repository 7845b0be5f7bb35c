"""What the pages call things, and the services' messages for someone who has no terminal."""

import re

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from swanpath.ingest.journeys import explain

METHODS: dict[str, str] = {
    "incremental": "Incremental",
    "attention": "Attention",
    "last-touch": "Last touch",
    "last-non-direct": "Last non-direct",
    "first-touch": "First touch",
    "linear": "Linear",
    "time-decay": "Time decay",
    "position": "Position",
    "markov": "Markov",
    "shapley": "Shapley",
}

_REMEDIES = {
    r"Send the mapping \{.*?\}\}\.": "Say below what each column holds.",
    r'send the mapping \{"columns": \{"journey_id": "(.*?)"\}\}': r"set \1 to “Journey id”",
    r'send \{"shape": "events"\}': "set “shape” to an event of a user",
    r" Its columns are '.*": "",
    r" With curl, .*": "",
    r"send more with POST /journeys": "import more",
    r" GET /\w+ lists them\.": "",
    r"Ask GET /models/\S+ until its status is ready": "The Model page shows its progress",
    r"Send journeys with POST /journeys, then train": "Train",
    r" with POST /models(?=\.)": " on the Start page",
    r" DELETE /models/\S+ removes it\.": "",
    r", and `rejected` lists the bad rows \(([\d,]+) found\)": r" (bad rows found: \1)",
    r"store the rest with on_error=skip": "choose the file again and tick “Skip bad rows”",
    r"Read mc_dropout": "Read the MC-dropout passes",
    r"^journeys\[\d+\]\.touchpoints: a model of the paper preset .*": (
        "A model of the paper preset needs at least one touch."
    ),
    r"^journeys\[\d+\]\.": "",
    r"leave out `from` and `to`": "clear the dates",
    r"`from` is after `to`": "The first day is after the last.",
    r"map `journey_id` to null": "set the journey id's column to “Not used”",
    r"`([a-z_]+)`": r"“\1”",
}


def for_pages(message: str) -> str:
    """With each remedy that names a route replaced by one that the pages offer."""
    for pattern, remedy in _REMEDIES.items():
        message = re.sub(pattern, remedy, message)
    return message


def first_fault(error: ValidationError | RequestValidationError) -> str:
    fault = error.errors()[0]
    field, message = explain((s for s in fault["loc"] if s not in ("query", "body")), fault)
    return f"{field}: {message}" if field else message
