"""Journeys for the tests."""

import numpy as np
import torch
from scipy.special import expit

from swanpath.domain.journey import DAY
from swanpath.domain.training import TrainingConfig
from swanpath.schemas.attribution import Result
from swanpath.schemas.journeys import JourneyIn
from swanpath.training.assembly import assemble
from swanpath.training.members import train_member
from swanpath.training.snapshot import Snapshot

CPU = torch.device("cpu")
START = 1_740_000_000
END = START + 30 * DAY
EFFECTS = {"strong": 1.2, "weak": 0.4, "useless": 0.0}
QUICK = {"members": 3, "epochs": 3, "dropout_passes": 50}


def path(*channels, **fields):
    return {"touchpoints": [{"channel": channel} for channel in channels], **fields}


def timed(*channels, **fields):
    touches = [{"channel": name, "time": START + 3600 * i} for i, name in enumerate(channels)]
    return {"touchpoints": touches, **fields}


def true_probability(channels):
    return expit(-3.5 + sum(EFFECTS[channel] for channel in channels))


def market(size, seed=0):
    """Effects add on the logit. Each user has two journeys."""
    rng = np.random.default_rng(seed)
    journeys = []
    for number in range(size):
        channels = rng.choice(list(EFFECTS), rng.integers(1, 6)).tolist()
        converted = bool(rng.random() < true_probability(channels))
        journeys.append(
            timed(*channels, id=f"j{number}", user_id=f"u{number // 2}", converted=converted)
        )
    return journeys


def late_market(size):
    """Spread over 30 days. Conversions take up to four, and those after the end are not in yet."""
    journeys = market(size)
    for number, journey in enumerate(journeys):
        last = END - 30 * DAY * number / size
        for age, one in enumerate(reversed(journey["touchpoints"])):
            one["time"] = last - 3600 * age
        moment = last + 4 * DAY * (number % 97) / 97
        if journey.pop("converted") and moment <= END:
            journey["converted_at"] = moment
    return journeys


def parsed(journeys):
    return [JourneyIn.model_validate(journey).to_journey() for journey in journeys]


def trained(journeys, members_only=False, **settings):
    """With `members_only`, the last member stands in for the network with dropout."""
    config = TrainingConfig(**settings)
    snapshot = Snapshot.freeze(parsed(journeys), config)
    count = config.members if members_only else config.networks
    weights = [train_member(snapshot, config, n, CPU).weights for n in range(count)]
    return assemble(snapshot, config, [*weights, weights[-1]][: config.networks], CPU)


def attribute_journeys(model, journeys, parts):
    # Imported here, since it loads PyTorch.
    from swanpath.attribution.journeys import drafts_for

    return [Result.model_validate(draft) for draft in drafts_for(model, journeys, parts)]
