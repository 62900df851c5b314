"""Adds trained seals, and one record per account in place of confirming licences one by one."""

import sqlalchemy as sa
from alembic import op

revision = "verifier_0003"
down_revision = "verifier_0002"


def upgrade() -> None:
    _add_records()
    op.add_column(
        "claims", sa.Column("seal_bits", sa.Integer(), nullable=False, server_default="0")
    )


def _add_records() -> None:
    """Add `records`. Past restores stay on file, so the next start asks owners to confirm."""
    op.create_table(
        "records",
        sa.Column("account_id", sa.String(), sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("last_write", sa.String(), nullable=True),
        sa.Column("gap_at", sa.DateTime(), nullable=True),
        sa.Column("confirmed_at", sa.DateTime(), nullable=True),
    )
    # A licensee may now hold two draws, so the unique constraint goes. SQLite left it unnamed, so
    # it is given the name that PostgreSQL chose.
    naming = {"uq": "licences_%(column_0_N_name)s_key"}
    with op.batch_alter_table("licences", naming_convention=naming) as licences:
        licences.drop_constraint("licences_claim_id_licensee_key", type_="unique")
        licences.drop_column("confirmed_for")
    op.create_index("ix_licences_licensee", "licences", ["licensee"])
