"""The second model of the delayed feedback loss (Chapelle 2014)."""

from torch import Tensor, nn

from swanpath.nn.batch import Batch, InputSizes
from swanpath.nn.layers import Embedding, Initialiser, sum_by_journey

_LOG_RATES = (-12.0, 16.0)


class DelayRate(nn.Module):
    """log λ(x) = w·x, in conversions a day, where x is the mean touch and the context."""

    def __init__(
        self, touch: InputSizes, context: InputSizes, new: Initialiser, start: float
    ) -> None:
        super().__init__()
        self.touch_embedding = Embedding(touch, 1, new)
        self.context_embedding = Embedding(context, 1, new)
        self.bias = new((1,), centre=start)

    def forward(self, batch: Batch) -> Tensor:
        """-> [M, B]."""
        sums = sum_by_journey(self.touch_embedding(batch.touches), batch.owners, len(batch))
        parts: Tensor = sums / batch.lengths.clamp(min=1) + self.context_embedding(batch.context)
        return (parts.squeeze(1) + self.bias).clamp(*_LOG_RATES)
