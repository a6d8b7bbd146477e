"""The first format."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "pools",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("source", sa.Text, nullable=False),
    )
    op.create_table(
        "workers",
        sa.Column("pool", sa.Text, primary_key=True),
        sa.Column("uid", sa.Text, primary_key=True),
        sa.Column("group_name", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("cause", sa.Text),
        sa.Column("stop_ordered_at", sa.Double),
    )
    op.create_table(
        "holds",
        sa.Column("pool", sa.Text, primary_key=True),
        sa.Column("worker_uid", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("pid", sa.Integer),
    )
    op.create_table(
        "events",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Double, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
    )
    op.create_table(
        "overrides",
        sa.Column("pool", sa.Text, primary_key=True),
        sa.Column("replicas", sa.Integer),
    )
    op.create_table(
        "decisions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("pool", sa.Text, nullable=False),
        sa.Column("group_name", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("desired", sa.Integer, nullable=False),
        sa.Column("reasons", sa.JSON, nullable=False),
    )
    op.create_index("decisions_by_group", "decisions", ["pool", "group_name", "id"])
    op.create_table(
        "records",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.JSON, nullable=False),
    )
    op.create_table(
        "history",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("minute", sa.BigInteger, primary_key=True),
        sa.Column("seconds", sa.JSON, nullable=False),
    )
    op.create_table(
        "projects",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("paused", sa.Boolean, nullable=False),
    )
    op.create_table(
        "task_definitions",
        sa.Column("project", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("applications", sa.JSON, nullable=False),
        sa.Column("profile", sa.JSON, nullable=False),
        sa.Column("image", sa.Text),
        sa.Column("retries", sa.Integer, nullable=False),
        sa.Column("timeout", sa.Double),
        sa.Column("declared", sa.Boolean, nullable=False),
    )
    op.create_table(
        "jobs",
        sa.Column(
            "id",
            sa.BigInteger().with_variant(sa.Integer, "sqlite"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("task_definition", sa.Text, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("key", sa.Text),
        sa.Column("command", sa.JSON, nullable=False),
        sa.Column("env", sa.JSON, nullable=False),
        sa.Column("retries", sa.Integer),
        sa.Column("timeout", sa.Double),
        sa.Column("submitted_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False, server_default="0"),
        sa.Column("failures", sa.Integer, nullable=False, server_default="0"),
        sa.Column("losses", sa.Integer, nullable=False, server_default="0"),
        sa.Column("lessee", sa.JSON),
        sa.Column("started_at", sa.Double),
        sa.Column("exit_code", sa.Integer),
        sa.Column("cause", sa.Text),
        sa.Column("not_before", sa.Double),
        sa.Column("finished_at", sa.Double),
    )
    op.create_table(
        "job_outputs",
        sa.Column(
            "id",
            sa.BigInteger().with_variant(sa.Integer, "sqlite"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table(
        "counters",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.BigInteger, nullable=False),
    )
    op.create_index(
        "jobs_in_turn",
        "jobs",
        ["stage", "project", "task_definition", sa.text("priority DESC"), "id"],
    )
    op.create_index("jobs_by_project", "jobs", ["project", "id"])
    for name, columns, unique in (
        ("jobs_by_key", ["project", "key"], True),
        ("jobs_by_delay", ["not_before"], False),
        ("jobs_by_end", ["finished_at"], False),
    ):
        where = sa.text(f"{columns[-1]} IS NOT NULL")
        op.create_index(
            name, "jobs", columns, unique=unique, sqlite_where=where, postgresql_where=where
        )
