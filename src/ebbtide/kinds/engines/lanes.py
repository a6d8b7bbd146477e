"""A lane is the tasks and workers of one profile.

A lane's name is `default`, or else its profile's JSON, so no process has to look a name up.
"""

import json
from functools import lru_cache

from ebbtide.model.profile import Profile
from ebbtide.model.worker import DEFAULT_GROUP

DEFAULT_LANE = DEFAULT_GROUP


@lru_cache(maxsize=1024)
def encode(profile: Profile) -> str:
    return json.dumps(profile.model_dump(mode="json", exclude_defaults=True), sort_keys=True)


@lru_cache(maxsize=1024)
def decode(text: str) -> Profile:
    return Profile.model_validate(json.loads(text))
