"""An address to listen on."""

from typing import NamedTuple, Self
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            parts = urlsplit(f"//:{text}" if text.isdigit() else f"//{text}")
            if parts.port is not None and parts.netloc.endswith(text) and "@" not in text:
                return cls(parts.hostname or LOOPBACK, parts.port)
        except ValueError:
            pass
        raise ValueError("is not an address; write HOST:PORT, such as 127.0.0.1:8080")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
