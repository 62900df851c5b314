"""Allow a licensee two draws of one claim, and store providers' addresses and trained copies."""

import sqlalchemy as sa
from alembic import op

revision = "developer_0003"
down_revision = "developer_0002"


def upgrade() -> None:
    # SQLite gave the constraint no name, so it gets the one that PostgreSQL chose.
    naming = {"uq": "receipts_%(column_0_N_name)s_key"}
    with op.batch_alter_table("receipts", naming_convention=naming) as receipts:
        receipts.drop_constraint("receipts_prompt_id_claim_id_licensee_key", type_="unique")
    op.create_index("ix_receipts_licence", "receipts", ["prompt_id", "claim_id", "licensee"])

    op.create_table(
        "provider_urls",
        sa.Column("account_id", sa.String(), primary_key=True),
        sa.Column("url", sa.String(), primary_key=True),
    )
    op.execute(
        "INSERT INTO provider_urls (account_id, url) "
        "SELECT account_id, url FROM connections WHERE service = 'provider'"
    )

    op.add_column("receipts", sa.Column("copy_key", sa.String()))
    op.add_column("receipts", sa.Column("copy_check", sa.JSON()))
    op.add_column("jobs", sa.Column("licence_id", sa.String()))
    op.add_column("jobs", sa.Column("licensee", sa.String()))
    op.add_column(
        "jobs", sa.Column("can_wait", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_index(op.f("ix_jobs_licence_id"), "jobs", ["licence_id"])
