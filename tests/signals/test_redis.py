import asyncio
import time

import pytest
import redis
from pydantic import ValidationError
from redis.asyncio.client import Pipeline

from ebbtide.model.reading import Unavailable, Value
from ebbtide.signals import redis as signal_module
from ebbtide.signals.redis import RedisRule
from ebbtide.signals.redis.watch import KeyWatch
from tests.support.brokers import failure
from tests.support.relay import Relay
from tests.support.servers import RedisServer


def rule(url, **keys):
    return RedisRule(**{"type": "redis", "url": url, "target": 10, **keys})


@pytest.fixture
def watch(opened, redis_server):
    return lambda **keys: opened(rule(redis_server.url, **keys))


def add(client, count):
    return [client.xadd("stream", {"n": n}) for n in range(count)]


async def test_lists_sets_sorted_sets_hashes_and_streams_are_summed(client, watch):
    client.rpush("list", 1)
    client.sadd("set", 1, 2)
    client.zadd("zset", {"a": 1, "b": 2, "c": 3, "d": 4})
    add(client, 8)
    client.hset("hash", mapping=dict.fromkeys(range(16), ""))
    assert await watch(key=["list", "set", "zset", "stream", "hash", "list"]).read() == Value(31)


@pytest.mark.parametrize(("unit", "factor"), [("seconds", 1), ("milliseconds", 1000)])
async def test_only_the_members_of_a_schedule_that_are_due_count(client, watch, unit, factor):
    client.rpush("list", 1, 2)
    client.zadd("schedule", {hours: (time.time() + hours * 3600) * factor for hours in (-1, 1, 2)})
    assert await watch(key=["list", "schedule"], due=unit).read() == Value(3)


async def test_queues_that_match_a_pattern_are_summed_once_each(client, watch):
    for key in ("queue:work1", b"queue:\xff", "other"):
        client.rpush(key, *range(10))
    client.set("queue:setting", "x")
    client.hset("queue:job:7", "state", "done")
    assert await watch(pattern="queue:*").read() == Value(20)
    assert await watch(pattern="queue:*", key="queue:work1").read() == Value(20)


async def test_traffic_is_noticed_in_a_limited_number_of_recent_keys(client, watch, monkeypatch):
    monkeypatch.setattr(signal_module, "MAX_WATCHED_KEYS", 2)
    signal = watch(pattern="queue:*")
    for key in ("queue:old", "queue:a", "queue:b"):
        client.rpush(key, 1)
        await signal.read()
        client.delete(key)
    assert not (await signal.read()).had_traffic
    for key, is_watched in (("queue:b", True), ("queue:old", False), ("queue:a", True)):
        client.pipeline().rpush(key, 1).lpop(key).execute()
        assert (await signal.read()).had_traffic is is_watched


@pytest.mark.parametrize("ending", ["timeout", "close"])
async def test_a_watch_does_not_wait_for_a_server_that_hangs(redis_server, ending):
    with Relay(("127.0.0.1", redis_server.port)) as relay:
        client, watch = rule(f"redis://127.0.0.1:{relay.port}", key="list").client(), KeyWatch()
        await watch.begin(client, ["list"])
        relay.stall()
        work = watch.close() if ending == "close" else asyncio.wait_for(watch.end(), 0.1)
        (ended,), _ = await asyncio.wait([asyncio.create_task(work)], timeout=60)
        assert isinstance(ended.exception(), TimeoutError) is (ending == "timeout")
        relay.flow()
        assert await client.llen("list") == 0
        await client.aclose()


async def test_a_pattern_that_matches_too_much_is_unavailable(client, watch, monkeypatch):
    monkeypatch.setattr("ebbtide.signals.redis.keys.MAX_KEYS", 2)
    client.mset({"a": 1, "b": 2, "c": 3})
    assert "narrow the pattern" in await failure(watch(pattern="*"))


@pytest.mark.parametrize("keys", [{"key": "rogue"}, {"pattern": "rogue*"}])
async def test_a_key_that_has_never_existed_is_flagged(client, watch, keys):
    client.set("rogue:id", 7)
    signal = watch(**keys)
    reading = await signal.read()
    assert reading.value == 0 and "rogue" in reading.note
    client.rpush("rogue", 1)
    assert await signal.read() == Value(1)
    client.lpop("rogue")
    assert await signal.read() == Value(0)


async def test_a_key_may_change_its_type(client, watch):
    signal = watch(key="work")
    client.rpush("work", 1)
    assert await signal.read() == Value(1)
    client.pipeline().delete("work").sadd("work", 1, 2).execute()
    assert await signal.read() == Value(2)
    client.set("work", 5)
    assert await signal.read() == Unavailable("'work' is a string, which has no items to count")


async def test_an_item_that_moves_between_keys_during_a_read_is_counted(client, watch, monkeypatch):
    execute = Pipeline.execute

    async def execute_then_move(self, **options):
        replies = await execute(self, **options)
        if not client.lmove("waiting", "working"):
            client.lmove("working", "waiting")
        return replies

    monkeypatch.setattr(Pipeline, "execute", execute_then_move)
    client.rpush("waiting", "job")
    signal = watch(key=["waiting", "working"])
    assert [(await signal.read()).value for _ in range(4)] == [1] * 4


async def test_a_groups_backlog_is_what_is_unread_plus_what_is_unacknowledged(client, watch):
    ids = add(client, 5)
    client.xgroup_create("stream", "g", id="0")
    signal = watch(key="stream", group="g")
    assert await signal.read() == Value(5)
    client.xreadgroup("g", "consumer", {"stream": ">"})
    client.xack("stream", "g", *ids[:4])
    assert await signal.read() == Value(1)
    client.xack("stream", "g", ids[4])
    assert await signal.read() == Value(0)


async def test_a_group_that_starts_at_the_end_has_no_backlog(client, watch):
    add(client, 5)
    client.xgroup_create("stream", "g", id="$")
    assert await watch(key="stream", group="g").read() == Value(0)


async def test_a_lag_that_redis_does_not_know_is_counted(client, watch, monkeypatch):
    monkeypatch.setattr(signal_module, "PAGE", 2)
    ids = add(client, 8)
    client.xgroup_create("stream", "g", id="0")
    client.xreadgroup("g", "consumer", {"stream": ">"}, count=1, noack=True)
    client.xdel("stream", ids[4])
    assert await watch(key="stream", group="g").read() == Value(6)


@pytest.mark.parametrize("left", [0, 3])
async def test_entries_that_were_trimmed_away_are_no_backlog(client, watch, left):
    add(client, 10)
    client.xgroup_create("stream", "g", id="0")
    client.xreadgroup("g", "consumer", {"stream": ">"}, count=2, noack=True)
    client.xtrim("stream", maxlen=left, approximate=False)
    assert await watch(key="stream", group="g").read() == Value(left)


async def test_a_group_that_has_caught_up_with_an_overflowed_stream_has_no_backlog(client, watch):
    client.xgroup_create("stream", "g", id="0", mkstream=True)
    signal = watch(key="stream", group="g")
    for added, unread in [(10, 10), (160, 100), (5, 5)]:
        for number in range(added):
            client.xadd("stream", {"n": number}, maxlen=100, approximate=False)
        assert await signal.read() == Value(unread)
        client.xreadgroup("g", "consumer", {"stream": ">"}, noack=True)
        assert await signal.read() == Value(0)


async def test_a_pending_entry_that_is_gone_counts_only_while_it_may_be_in_progress(client, watch):
    ids = [client.xadd("stream", {"n": number}) for number in range(5)]
    client.xgroup_create("stream", "g", id="0")
    client.xreadgroup("g", "consumer", {"stream": ">"})
    client.xclaim("stream", "g", "dead", 0, ids[1:], idle=2 * 3600 * 1000)
    client.xtrim("stream", maxlen=3, approximate=False)
    client.xdel("stream", ids[3])
    # The first is gone but recent, and the third and the fifth can still be claimed.
    assert await watch(key="stream", group="g").read() == Value(3)


async def test_before_its_group_exists_the_whole_stream_counts(client, watch):
    add(client, 3)
    reading = await watch(key="stream", group="g").read()
    assert reading.value == 3 and "no such group" in reading.note


async def test_an_outage_is_an_error_and_reading_resumes_after_it(client, watch, redis_server):
    signal = watch(key="work")
    client.rpush("work", 1)
    assert await signal.read() == Value(1)
    redis_server.stop()
    with pytest.raises(redis.ConnectionError):
        await signal.read()
    redis_server.start()
    assert await signal.read() == Value(0)


async def test_a_restart_between_two_reads_goes_unnoticed(watch, redis_server):
    signal = watch(key="work")
    await signal.read()
    redis_server.stop()
    redis_server.start()
    assert (await signal.read()).value == 0


async def test_the_late_answer_to_an_abandoned_read_is_not_taken_for_the_next(client, watch):
    signal = watch(key="work")
    client.rpush("work", 1)
    await signal.read()
    client.client_pause(1000)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(signal.read(), 0.02)
    client.rpush("work", 2)
    assert await signal.read() == Value(2)


async def test_a_password_and_a_database_come_from_the_url(opened, tmp_path):
    with RedisServer(tmp_path, "--requirepass", "p@ss/word") as server:
        url = f"redis://:p%40ss%2Fword@127.0.0.1:{server.port}/3"
        with redis.Redis.from_url(url) as client:
            client.rpush("work", 1)
        assert await opened(rule(url, key="work")).read() == Value(1)
        assert (await opened(rule(url.removesuffix("/3"), key="work")).read()).value == 0
        for wrong in (server.url, url.replace("p%40ss", "mistake")):
            with pytest.raises(redis.AuthenticationError) as refusal:
                await opened(rule(wrong, key="work")).read()
            assert "mistake" not in str(refusal.value)
    assert "p%40ss" not in repr(rule(url, key="work"))


async def test_a_key_that_may_not_be_read_is_an_error_and_not_zero(client, opened, redis_server):
    client.execute_command("ACL", "SETUSER", "reader", "on", ">made-up", "~other", "+@all")
    url = redis_server.url.replace("//", "//reader:made-up@")
    with pytest.raises(redis.ResponseError, match="permissions"):
        await opened(rule(url, key="work")).read()


@pytest.mark.parametrize(
    "url", ["host:6379", "http://host", "redis://", "redis://host/jobs", "redis://host:port"]
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(ValidationError, match="is not a Redis URL"):
        rule(url, key="work")


def test_a_rule_needs_a_key_or_a_pattern():
    with pytest.raises(ValidationError, match="nothing to read"):
        rule("redis://host")


def test_rules_that_read_the_same_keys_have_the_same_source():
    source = rule("redis://host", key="a").source()
    assert source == rule("redis://host", key=["a"], name="x", target=3, interval=9).source()
    assert source != rule("redis://host", key="b").source()
    assert source != rule("redis://host/1", key="a").source()
