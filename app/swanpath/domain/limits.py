"""Bounds on input. docs/api.md lists them; raising one is safe, lowering one breaks clients."""

BODY_BYTES = 64 * 1024 * 1024
JOURNEYS_PER_REQUEST = 10_000
TOUCHES_PER_JOURNEY = 2_000
FEATURES_PER_DATASET = 128
# Four bytes a character must fit in an entry of a Postgres index.
TEXT_LENGTH = 512
NAME_LENGTH = 100
MAGNITUDE = 1e18
MIN_COUNT = 1e-6
MAX_COUNT = 1e12
MEMBERS = 500
EPOCHS = 1_000
DROPOUT_PASSES = 10_000
SPEND_ROWS = 200_000
MARKOV_STATES = 4_000
PAGE_SIZE = 1_000
DISTRIBUTION_VALUES = 2_000_000
