"""What tells a claim's owner that the verifier has lost licences or URLs."""

import sqlalchemy as sa
from alembic import op

revision = "verifier_0002"
down_revision = "verifier_0001"


def upgrade() -> None:
    op.add_column("claims", sa.Column("revision", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("licences", sa.Column("confirmed_for", sa.DateTime(), nullable=True))
