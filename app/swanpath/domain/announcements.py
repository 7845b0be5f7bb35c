"""What a webhook can be told of."""

from typing import Literal

Happening = Literal[
    "training.ready",
    "training.failed",
    "training.cancelled",
    "import.ready",
    "import.failed",
    "import.cancelled",
    "sync.ready",
    "sync.failed",
    "check.failed",
]
