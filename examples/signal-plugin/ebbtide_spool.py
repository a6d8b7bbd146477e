import asyncio
import os

from ebbtide.model.reading import Value
from ebbtide.model.settings import FilePath
from ebbtide.model.signal import PolledRule


class SpoolRule(PolledRule):
    directory: FilePath

    def open(self, context):
        return self

    async def read(self):
        return Value(len(await asyncio.to_thread(os.listdir, self.directory)))

    async def close(self):
        """Nothing stays open between reads."""
