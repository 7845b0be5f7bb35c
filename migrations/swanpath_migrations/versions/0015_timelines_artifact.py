"""The timelines estimator's own artifact."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("models", sa.Column("timelines", sa.Text))
    op.add_column("models", sa.Column("timelines_sha256", sa.Text))
