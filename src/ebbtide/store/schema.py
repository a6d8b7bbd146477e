"""The tables. A change here needs a migration, and `VERSION` must name it."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    event,
    text,
)

VERSION = "0002"

metadata = MetaData()


def _where_set(name: str, column: str, *before: str, unique: bool = False) -> Index:
    where = text(f"{column} IS NOT NULL")
    return Index(name, *before, column, unique=unique, sqlite_where=where, postgresql_where=where)


pools = Table(
    "pools",
    metadata,
    Column("name", Text, primary_key=True),
    Column("source", Text, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("pool", Text, primary_key=True),
    Column("uid", Text, primary_key=True),
    Column("group_name", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("since", Double, nullable=False),
    Column("cause", Text),
    Column("stop_ordered_at", Double),
)

holds = Table(
    "holds",
    metadata,
    Column("pool", Text, primary_key=True),
    Column("worker_uid", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("holder", Text, primary_key=True),
    Column("since", Double, nullable=False),
    Column("pid", Integer),
)

events = Table(
    "events",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Double, nullable=False),
    Column("at", Double, nullable=False),
)

overrides = Table(
    "overrides",
    metadata,
    Column("pool", Text, primary_key=True),
    Column("replicas", Integer),  # Null means paused, with no fixed count.
)

decisions = Table(
    "decisions",
    metadata,
    # SQLite numbers rows by itself only in a column that is called INTEGER.
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("pool", Text, nullable=False),
    Column("group_name", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("desired", Integer, nullable=False),
    Column("reasons", JSON, nullable=False),
    Index("decisions_by_group", "pool", "group_name", "id"),
)

records = Table(
    "records",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)

history = Table(
    "history",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("minute", BigInteger, primary_key=True),
    Column("seconds", JSON, nullable=False),
)

worker_time = Table(
    "worker_time",
    metadata,
    Column("width", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("pool", Text, primary_key=True),
    Column("team", Text, primary_key=True),
    Column("group_name", Text, primary_key=True),
    Column("project", Text, primary_key=True),
    Column("busy", Double, nullable=False),
    Column("idle", Double, nullable=False),
    Column("unknown", Double, nullable=False),
    Column("priced", Double, nullable=False),
    Column("cost", Double, nullable=False),
    Column("peak", Integer, nullable=False),
    Column("first_at", Double, nullable=False),
    Column("last_at", Double, nullable=False),
)

chart_pieces = Table(
    "chart_pieces",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("curve", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("points", Text, nullable=False),
)

projects = Table(
    "projects",
    metadata,
    Column("name", Text, primary_key=True),
    Column("priority", Integer, nullable=False),
    Column("paused", Boolean, nullable=False),
)

task_definitions = Table(
    "task_definitions",
    metadata,
    Column("project", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("applications", JSON, nullable=False),
    Column("profile", JSON, nullable=False),
    Column("image", Text),
    Column("retries", Integer, nullable=False),
    Column("timeout", Double),
    Column("declared", Boolean, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column(
        "id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    Column("project", Text, nullable=False),
    Column("task_definition", Text, nullable=False),
    Column("stage", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("key", Text),
    Column("command", JSON, nullable=False),
    Column("env", JSON, nullable=False),
    Column("retries", Integer),
    Column("timeout", Double),
    Column("submitted_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),  # When the job last became pending.
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("failures", Integer, nullable=False, server_default="0"),
    Column("losses", Integer, nullable=False, server_default="0"),
    Column("lessee", JSON),
    Column("started_at", Double),
    Column("exit_code", Integer),
    Column("cause", Text),
    Column("not_before", Double),
    Column("finished_at", Double),
    Column("parameters", JSON, nullable=False, server_default="{}"),
    Column("row_digest", Text),  # A digest of the parameters, by which a sweep's row is found.
    Column("result", JSON, nullable=False, server_default="{}"),
    Column("seconds", Double),  # How long the last attempt ran, by its evaluator's clock.
    # This counts the job's prerequisites that have not succeeded yet.
    Column("unmet", Integer, nullable=False, server_default="0"),
    Column("blocked_by", BigInteger),  # The job whose failure or cancellation blocks this one.
    Column("files", JSON(none_as_null=True)),  # The keys `workdir`, `inputs` and `outputs`.
    Index("jobs_in_turn", "stage", "project", "task_definition", text("priority DESC"), "id"),
    Index("jobs_by_project", "project", "id"),
    _where_set("jobs_by_key", "key", "project", unique=True),
    _where_set("jobs_by_delay", "not_before"),
    _where_set("jobs_by_end", "finished_at"),
    _where_set("jobs_by_row", "row_digest"),
    _where_set("jobs_by_blocker", "blocked_by"),
)

job_dependencies = Table(
    "job_dependencies",
    metadata,
    Column("job", BigInteger, primary_key=True),
    Column("prerequisite", BigInteger, primary_key=True),
    Index("job_dependencies_by_prerequisite", "prerequisite", postgresql_include=["job"]),
)


@event.listens_for(job_dependencies, "after_create")
def _keep_no_statistics(table: Table, connection: Connection, **_: object) -> None:
    """Statistics would mislead PostgreSQL here: one job with many dependants skews them all."""
    if connection.dialect.name == "postgresql":
        changes = ", ".join(f"ALTER {column.name} SET STATISTICS 0" for column in table.c)
        connection.exec_driver_sql(f"ALTER TABLE {table.name} {changes}")


job_outputs = Table(
    "job_outputs",
    metadata,
    Column(
        "id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    Column("text", Text, nullable=False),
)

job_files = Table(
    "job_files",
    metadata,
    Column("job", BigInteger, primary_key=True),
    Column("role", Text, primary_key=True),
    Column("file_set", Text, primary_key=True),
    Index("job_files_by_set", "file_set"),
)

file_sets = Table(
    "file_sets",
    metadata,
    Column("key", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),  # The bytes of the manifest itself.
    Column("expires_at", Double),  # After this time, the set is deleted unless a job uses it.
    Column("manifest", JSON, nullable=False),
    _where_set("file_sets_by_expiry", "expires_at"),
)

file_set_chunks = Table(
    "file_set_chunks",
    metadata,
    Column("file_set", Text, primary_key=True),
    Column("chunk", Text, primary_key=True),
    Index("file_set_chunks_by_chunk", "chunk"),
)

file_chunks = Table(
    "file_chunks",
    metadata,
    Column("name", Text, primary_key=True),
    Column("key", Text),  # Null means that the chunk's bytes are to be deleted.
    Column("size", Integer, nullable=False),
    Column("place", Text, nullable=False),  # A bucket's URL, or empty for beside the store.
    Column("is_stored", Boolean, nullable=False),
    Index("file_chunks_by_key", "key", unique=True),
)

# This table has the chunks' bytes in PostgreSQL and in backups. SQLite keeps them in a directory.
file_contents = Table(
    "file_contents",
    metadata,
    Column("name", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)
