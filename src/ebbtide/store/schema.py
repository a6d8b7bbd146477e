"""The tables. A change here needs a migration, and `VERSION` must name it."""

from sqlalchemy import JSON, BigInteger, Column, Double, Index, Integer, MetaData, Table, Text

VERSION = "0001"

metadata = MetaData()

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
    Column("replicas", Integer),  # null for a plain pause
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
