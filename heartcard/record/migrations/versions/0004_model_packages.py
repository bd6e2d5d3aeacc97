"""The model packages that made the estimates."""

from alembic import op
from sqlalchemy import Column, Double, LargeBinary, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "model_packages",
        Column("sha256", Text, primary_key=True),
        Column("time", Double, nullable=False),
        *(Column(name, Text, nullable=False) for name in ("model", "version", "graph_sha256", "manifest")),
        Column("graph", LargeBinary, nullable=False),
    )
