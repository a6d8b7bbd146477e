from ebbtide.model.kind import KindSettings
from ebbtide.model.units import PositiveCount


class SeatsSettings(KindSettings):
    plugin = "ebbtide_seats.plugin:SeatsPlugin"

    seats_per_worker: PositiveCount = 1
