"""The losses of the slides on delayed feedback, each corrected for undersampling.

A batch keeps its negatives at the rate r and all of its positives. `logits` are on that scale, so
the true probability is f = sigmoid(logit + log r). With r = 1 these are the slides' own formulas.
r may differ from journey to journey, as long as it goes by the inputs and not by the label.
docs/late-conversions.md has the derivations. Each gives one loss for each journey.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

LEAST_MATURITY = 1e-9
LARGEST_LOG_ODDS = 30.0


def log_loss(logits: Tensor, positive: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, positive.to(logits.dtype), reduction="none")


def censored(logits: Tensor, positive: Tensor, log_r: Tensor, maturity: Tensor) -> Tensor:
    """Log loss on the chance f·s that a conversion has been seen, s being the `maturity`."""
    maturity = maturity.clamp(min=LEAST_MATURITY)
    odds = (logits + log_r).clamp(max=LARGEST_LOG_ODDS).exp()
    return log_loss(logits + maturity.log() - ((1 - maturity) * odds).log1p(), positive)


def delayed_feedback(
    logits: Tensor,
    positive: Tensor,
    log_r: Tensor,
    log_rate: Tensor,
    delay: Tensor,
    elapsed: Tensor,
) -> Tensor:
    """Exponential delays. `delay` is NaN where it is unknown, and `elapsed` may be infinite."""
    rate, maturity = log_rate.exp(), exponential_maturity(log_rate, elapsed)
    # Whether it was seen, and then when, given that it was.
    when = rate * delay.nan_to_num() - log_rate + maturity.clamp(min=LEAST_MATURITY).log()
    return censored(logits, positive, log_r, maturity) + when * (positive & ~delay.isnan())


def exponential_maturity(log_rate: Tensor, elapsed: Tensor) -> Tensor:
    return -torch.expm1(-log_rate.exp() * elapsed.clamp(max=1e9))


def positive_unlabeled(logits: Tensor, positive: Tensor, log_r: Tensor) -> Tensor:
    """A positive takes back the fake negative that it entered as, at the rate that keeps those."""
    return log_loss(logits, positive) - log_r.exp() * softplus(logits) * positive


def fake_negative_weighted(logits: Tensor, positive: Tensor, log_r: Tensor) -> Tensor:
    f = (logits.detach() + log_r).sigmoid()
    return torch.where(positive, 1 + f, (1 - f) * (1 + f)) * log_loss(logits, positive)
