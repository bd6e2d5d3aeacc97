"""The model packages that made the estimates, and a plain name for the digest of a card's advice."""

from alembic import op
from sqlalchemy import Column, Double, LargeBinary, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.alter_column("assessments", "gist", new_column_name="advice_digest")
    op.create_table(
        "model_packages",
        Column("sha256", Text, primary_key=True),
        Column("time", Double, nullable=False),
        *(Column(name, Text, nullable=False) for name in ("model", "version", "graph_sha256", "manifest")),
        Column("graph", LargeBinary, nullable=False),
    )
