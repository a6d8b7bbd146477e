import pytest
from pydantic import ValidationError

from ebbtide.model.cron import CronRule


def rule(**keys):
    return CronRule(**{"type": "cron", "start": "0 9 * * *", "min_replicas": 1, **keys})


@pytest.mark.parametrize("start", ["0 9 * * MON-FRI", "*/5  * * * *", "0 0 29 2 *", "@Daily"])
def test_expressions_are_normalised(start):
    assert rule(start=start).start == " ".join(start.lower().split())


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"start": "0 0 9 * * *"}, "five fields, not 6"),
        ({"start": "@reboot"}, "five fields, not 1"),
        ({"start": "0 25 * * *"}, "not a cron expression"),
        ({"start": "*/0 * * * *"}, "not a cron expression"),
        ({"start": "R 9 * * *"}, "not a cron expression"),
        ({"start": "0 0 30 2 *"}, "never fires"),
        ({"end": "00 09 * * 0-6"}, "same as 'start'"),
        ({"start": "0 9 * * sun", "end": "0 9 * * 7"}, "same as 'start'"),
        ({"max_replicas": 0}, "below 'min_replicas'"),
        ({"timezone": "new york"}, "did you mean 'America/New_York'"),
        ({"timezone": "europe/berlin"}, "did you mean 'Europe/Berlin'"),
        *(
            ({"timezone": name}, "not a known time zone")
            for name in ("", "Europe", "../UTC", "localtime", "__init__/x", "+02:00")
        ),
    ],
)
def test_refused_with_the_cause(keys, cause):
    with pytest.raises(ValidationError, match=cause):
        rule(**keys)
