"""The rest of a compiled step: the default losses, Adam and the moving average."""

import math
from typing import Any

from swanpath.nn.compiled.compiling import compiled
from swanpath.nn.compiled.lanes import LANES, load, root, store
from swanpath.nn.compiled.packed import Places, Singles
from swanpath.nn.losses import LARGEST_LOG_ODDS, LEAST_MATURITY

# Adding it and taking it away rounds to zero what is far smaller. A CPU is slow with such numbers.
_TINY = 1e-12


@compiled
def censored_loss(
    logits: Singles,
    rows: Places,
    positive: Any,
    maturity: Any,
    log_boosts: Any,
    log_r: float,
    by_logit: Singles,
) -> float:
    """The mean of `losses.censored`, which at a maturity of 1 is log loss, and its gradient."""
    summed = 0.0
    for n in range(len(rows)):
        row = rows[n]
        logit, slope, seen = logits[n] - log_boosts[row], 1.0, maturity[row]
        if seen < 1:
            seen, log_odds = max(seen, LEAST_MATURITY), logits[n] + log_r
            unseen = 1 + (1 - seen) * math.exp(min(log_odds, LARGEST_LOG_ODDS))
            logit += math.log(seen / unseen)
            slope = 1 / unseen if log_odds <= LARGEST_LOG_ODDS else 1.0
        sign = -1.0 if positive[row] else 1.0
        wrong = sign * logit
        lesser = math.exp(-abs(wrong))
        summed += max(wrong, 0.0) + math.log(1 + lesser)
        by_logit[n] = sign * slope * (1.0 if wrong > 0 else lesser) / ((1 + lesser) * len(rows))
    return summed / len(rows)


@compiled
def adam_step(
    weights: Singles,
    gradient: Singles,
    moments: Singles,
    spans: Places,
    settings: Any,
    betas: tuple[float, float],
    eps: float,
    steps: int,
) -> None:
    """A span is some runs, and has its rate, its L2 penalty and the steps that it sits out.

    `moments` has the first and the second of each run side by side.
    """
    for span in range(len(spans)):
        rate, l2, taken = settings[span, 0], settings[span, 1], steps - settings[span, 2]
        if taken < 1:
            continue
        rate /= 1 - betas[0] ** taken
        scale = 1 / math.sqrt(1 - betas[1] ** taken)
        for run in range(spans[span, 0], spans[span, 1]):
            weight = load(weights, run)
            pull = load(gradient, run) + l2 * weight
            first = betas[0] * load(moments, 2 * run) + (1 - betas[0]) * pull
            second = betas[1] * load(moments, 2 * run + 1) + (1 - betas[1]) * pull * pull
            store(moments, 2 * run, first + _TINY - _TINY)
            store(moments, 2 * run + 1, second + _TINY**2 - _TINY**2)
            store(weights, run, weight - rate * first / (scale * root(second) + eps))


@compiled
def follow(average: Singles, weights: Singles, rate: float) -> None:
    for run in range(len(weights) // LANES):
        store(average, run, load(average, run) + rate * (load(weights, run) - load(average, run)))
