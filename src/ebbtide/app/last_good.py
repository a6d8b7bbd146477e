"""The last good file, kept in the store so that a broken one cannot stop a restart."""

import base64
import contextlib
from collections.abc import Awaitable
from dataclasses import replace

from ebbtide import config
from ebbtide.app.options import Options
from ebbtide.client import _state
from ebbtide.model.errors import EbbtideError
from ebbtide.store import location
from ebbtide.store.database import Database
from ebbtide.store.directory import StateDirectory
from ebbtide.store.state import Store

_OWNER, _KEY = "controller", "file"
_ANY_STORE = b"postgresql://the-store"


def remember(
    store: Store, options: Options, content: bytes, loaded: config.Config
) -> Awaitable[None]:
    if url := loaded.controller.store:  # The URL may have a password, which backups must not get.
        content = content.replace(url.encode(), _ANY_STORE)
    note = {"name": options.file.name, "content": base64.b64encode(content).decode()}
    return store.records(_OWNER).save({_KEY: note})


async def recall(options: Options, broken: bytes) -> config.Config | None:
    """The last good file, if this store has run one of the same name and it still loads."""
    with contextlib.suppress(EbbtideError), contextlib.ExitStack() as stack:
        # A file whose syntax is broken cannot say which store it has, unless it names none.
        url = config.store_in(options.file) if b"store:" in broken or b'"store"' in broken else None
        if url is None and not StateDirectory(_state.find(options.state)).database.exists():
            return None
        state = location.occupied(
            options.state, options.file.absolute().parent, has_local_workers=False, may_move=False
        )
        database = await Database.open(url or stack.enter_context(state).database)
        try:
            note = (await Store(database).records(_OWNER).load()).get(_KEY)
        finally:
            await database.close()
        if note and note["name"] == options.file.name:
            content = base64.b64decode(note["content"])
            loaded = config.parse(content, options.file, backend=options.backend)
            return replace(loaded, controller=loaded.controller.model_copy(update={"store": url}))
    return None
