"""Links between ids, a dataset's currency and goal, and the platform of a row of spend."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")

# Channel, sources and media.
# fmt: off
EARLIER_DEFAULTS = [
    ("Direct", ["", "(direct)", "direct", "(none)", "none", "(not set)", "null"], ["", "(direct)",
        "direct", "(none)", "none", "(not set)", "null"]),
    ("Email", [], ["email", "e-mail", "e_mail", "newsletter"]),
    ("Email", ["email", "newsletter", "mail.*"], []),
    ("Paid Social", [], ["paid*social*", "social*paid"]),
    ("Paid Social", ["facebook", "facebook.*", "*.facebook.*", "instagram", "instagram.*",
        "*.instagram.*", "linkedin", "linkedin.*", "*.linkedin.*", "pinterest", "pinterest.*",
        "*.pinterest.*", "reddit", "reddit.*", "*.reddit.*", "snapchat", "snapchat.*",
        "*.snapchat.*", "tiktok", "tiktok.*", "*.tiktok.*", "twitter", "twitter.*", "*.twitter.*",
        "fb", "ig", "meta", "x", "x.com", "t.co"], ["cpc", "ppc", "paid*", "sem", "cpm"]),
    ("Paid Video", [], ["cpv", "paid*video"]),
    ("Paid Video", ["youtube", "youtube.*", "*.youtube.*", "vimeo", "vimeo.*", "*.vimeo.*",
        "twitch", "twitch.*", "*.twitch.*"], ["cpc", "ppc", "paid*", "sem", "cpm"]),
    ("Paid Search", [], ["sem", "paid*search"]),
    ("Paid Search", ["google", "google.*", "*.google.*", "bing", "bing.*", "*.bing.*", "yahoo",
        "yahoo.*", "*.yahoo.*", "duckduckgo", "duckduckgo.*", "*.duckduckgo.*", "baidu",
        "baidu.*", "*.baidu.*", "yandex", "yandex.*", "*.yandex.*", "ecosia", "ecosia.*",
        "*.ecosia.*", "adwords", "google*ads"], ["cpc", "ppc", "paid*", "sem"]),
    ("Display", [], ["display", "banner", "cpm", "programmatic"]),
    ("Paid Other", [], ["cpc", "ppc", "paid*", "sem"]),
    ("Affiliates", [], ["affiliate", "affiliates"]),
    ("Organic Social", [], ["social*", "organic*social"]),
    ("Organic Social", ["facebook", "facebook.*", "*.facebook.*", "instagram", "instagram.*",
        "*.instagram.*", "linkedin", "linkedin.*", "*.linkedin.*", "pinterest", "pinterest.*",
        "*.pinterest.*", "reddit", "reddit.*", "*.reddit.*", "snapchat", "snapchat.*",
        "*.snapchat.*", "tiktok", "tiktok.*", "*.tiktok.*", "twitter", "twitter.*", "*.twitter.*",
        "fb", "ig", "meta", "x", "x.com", "t.co"], ["", "organic", "referral"]),
    ("Organic Video", ["youtube", "youtube.*", "*.youtube.*", "vimeo", "vimeo.*", "*.vimeo.*",
        "twitch", "twitch.*", "*.twitch.*"], ["", "organic", "referral"]),
    ("Organic Search", [], ["organic", "search"]),
    ("Referral", [], ["referral"]),
    ("SMS", [], ["sms"]),
    ("Push", [], ["push", "*notification"]),
]
# fmt: on


def upgrade() -> None:
    op.add_column("datasets", sa.Column("currency", sa.Text))
    op.add_column("datasets", sa.Column("rates", sa.JSON))
    op.add_column("datasets", sa.Column("goal", sa.Text))
    op.add_column("datasets", sa.Column("events_pk", INTEGER))
    # The default channel rules change. A dataset keeps those that its journeys and models know.
    rules = [
        dict(zip(("channel", "source", "medium"), one, strict=True)) for one in EARLIER_DEFAULTS
    ]
    datasets = sa.table("datasets", sa.column("channel_rules", sa.JSON))
    op.execute(
        datasets.update().where(datasets.c.channel_rules.is_(None)).values(channel_rules=rules)
    )
    op.add_column("spend", sa.Column("platform", sa.Text))
    op.create_table(
        "links",
        sa.Column("pk", INTEGER, nullable=False),
        sa.Column("dataset_pk", INTEGER, nullable=False),
        sa.Column("source_pk", INTEGER, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("other_id", sa.Text, nullable=False),
        sa.Column("said", sa.JSON),
        sa.PrimaryKeyConstraint("pk", name="pk_links"),
        sa.UniqueConstraint(
            "user_id", "other_id", "source_pk", name="uq_links_user_id_other_id_source_pk"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_links_other_id_dataset_pk", "links", ["other_id", "dataset_pk"])
    op.create_index("ix_links_source_pk_pk", "links", ["source_pk", "pk"])
