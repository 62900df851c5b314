"""A version records whether its file has no licence code, and whether it is staged."""

import sqlalchemy as sa
from alembic import op

revision = "provider_0002"
down_revision = "provider_0001"


def upgrade() -> None:
    for name in ("uncoded", "staged"):
        op.add_column(
            "prompts", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
        )
