"""`target_wait`: the fewest workers with which work begins on time.

A kind keeps one `WaitPolicy` for each group, and tells it three things:

- `observe(tally)`, with what has happened since the last tally, whenever it hears of that.
  Tallies only add up, so they may come at any pace and from any number of proxies.
- `observe_worker(worker, now)`, with all that `Kind.observe` is given. From this it knows who is
  ready, who is on the way, and how long a start takes.
- `demand(backlog, now, wall)`, from `Kind.demand`. It plans at its own pace, which it asks for
  through `Demand.valid_until`, and in between answers from memory. At rest it asks for no timer,
  so the kind must wake the loop when work arrives, as it does anyway.

`now` is the loop's clock. The wall clock only places the load in the day and the week.

The policy decides for itself how long to keep an idle worker. So `downscale_delay` defaults to 0
in a pool with `target_wait`; one that the user sets applies on top, as do all other limits.
Work can only wait where a worker's slots are limited, so a service's `concurrency` defaults to 1.
"""

from ebbtide.scaling.waiting.observed import DEFAULT_ON_TIME, Backlog, Goal, Tally
from ebbtide.scaling.waiting.policy import WaitPolicy

__all__ = ["DEFAULT_ON_TIME", "Backlog", "Goal", "Tally", "WaitPolicy"]
