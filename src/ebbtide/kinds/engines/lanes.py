"""A lane is the tasks and workers of one profile.

It is named `default`, or else by the profile's JSON, so that nobody has to ask what a name means.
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
