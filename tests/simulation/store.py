"""The real SQLite store, in memory, with commits that can fail."""

import functools
import sqlite3

from ebbtide.store.engines import engine_for
from ebbtide.store.migrate import migrate
from tests.simulation.invariants import check_leader


@functools.cache
def _engine_and_blank():
    """One engine for all seeds: migrating, and compiling the statements, cost more than a seed."""
    engine = engine_for(None)
    with engine.begin() as connection:
        migrate(connection)
        raw = connection.connection.driver_connection
    raw.backup(blank := sqlite3.connect(":memory:"))
    return engine, raw, blank


class Disk:
    """What has been committed outlives each controller."""

    def __init__(self, world):
        self.engine, self._raw, blank = _engine_and_blank()
        self.watchers = []
        """Called after each commit."""
        self._world = world
        blank.backup(self._raw)
        self.engine.pool.dispatch.connect.clear()  # Or it would keep every controller alive.
        self.engine.dialect.do_commit = self._commit

    def latency(self):
        return self._world.dice.uniform(0, 0.3 if self._world.suffers("slow_store") else 0.004)

    def rows(self, query):
        return self._raw.execute(query).fetchall()

    def _commit(self, connection):
        world = self._world
        check_leader(world, "writes to the store")
        fails = world.suffers("store_outage") or world.suffers("broken_commits", 0.4)
        counts = not fails or (not world.suffers("store_outage") and world.dice.random() < 0.5)
        if counts:
            connection.commit()
            for watcher in self.watchers:
                watcher()
        else:
            connection.rollback()
        if fails:
            world.note(f"a commit fails, and {'counts' if counts else 'is lost'}")
            raise sqlite3.OperationalError("disk I/O error")
