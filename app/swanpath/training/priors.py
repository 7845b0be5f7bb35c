"""The priors of Ensemble-SWAN's tuned preset, as penalties. docs/models.md gives the reasons.

Each is divided by the number of journeys, so its pull fades as the data grows. The thesis has
none. These were chosen on the simulated markets, where the true credit is known.
"""

from typing import NamedTuple


class Priors(NamedTuple):
    # The precisions of normal priors around zero: on the inputs' embeddings, on the weights of the
    # delay model, and on those of the journey layer.
    embedding_precision: float = 10
    delay_precision: float = 10
    layer_precision: float = 10
    # A group lasso on each token's vector in the journey layer, since few tokens interact.
    interaction_size: float = 3
    # The cost of a negative effect, in a log that seems to stop at the conversion.
    harm: float = 20


PRIORS = Priors()
