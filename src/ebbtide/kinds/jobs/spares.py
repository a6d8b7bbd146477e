"""Keeping one group's idle evaluators from taking the room that another's jobs need. Pure."""


class Spares:
    """Owns how many needed and spare evaluators each group has asked for."""

    def __init__(self) -> None:
        self._claims: dict[str, tuple[int, int]] = {}
        self._needed = self._spare = 0

    def limit(self, group: str, wanted: int, needed: int, room: int) -> int:
        """Returns how many evaluators a group may have. Spares share the room that jobs leave."""
        self.forget(group)
        needed = min(needed, wanted)
        spare = wanted - needed
        self._claims[group] = needed, spare
        self._needed += needed
        self._spare += spare
        left = max(room - self._needed, 0)
        if self._spare <= left or len(self._claims) == 1:
            return wanted
        return needed + spare * left // self._spare

    def forget(self, group: str) -> None:
        needed, spare = self._claims.pop(group, (0, 0))
        self._needed -= needed
        self._spare -= spare
