"""grpcio, curl and the openai package, on one port, from zero and through an update."""

import contextlib
import json
import queue
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import openai
import pytest

from tests.support.project import ROOT
from tests.support.servers import program
from tests.support.waiting import until

GREETER = (ROOT / "examples/grpc/server.py").read_text()
MODEL = (ROOT / "examples/models/serve.py").read_text()
PATIENCE = 180


def curl(*arguments):
    """The HTTP version and the body."""
    command = [program("curl", "curl"), "-sS", "--fail-with-body", "-w", "\n%{http_version}"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    body, _, version = done.stdout.rpartition("\n")
    return version, body


def from_zero_and_through_an_update(project, up, listen, runs, *, greeter=GREETER, **top):
    """`up` starts the controller, and `runs` gives the keys of a pool that runs Python source."""

    def write(version):
        common = {"kind": "service", "listen": listen, "max_replicas": 1, "downscale_delay": "1h"}
        common["env"] = {"GREETING": version, "SIGNATURE": version}
        speaks_grpc = {"protocol": "http2", "readiness_probe": {"grpc": True}}
        pools = {
            "greeter": {**runs(greeter), **speaks_grpc, "route": {"path": "/demo.Greeter"}},
            "small": {**runs(MODEL), "route": {"path": "/v1", "model": "small"}},
            "large": {**runs(MODEL), "route": {"path": "/v1", "model": "org/large"}},
        }
        project.write(json.dumps({**top, "pools": {k: common | v for k, v in pools.items()}}))

    write("one")
    up()
    url, messages = f"http://{listen}/v1", [{"role": "user", "content": "Hi"}]
    with contextlib.ExitStack() as stack:
        models = openai.OpenAI(base_url=url, api_key="none", max_retries=0, timeout=PATIENCE)
        stack.enter_context(models)
        threads = stack.enter_context(ThreadPoolExecutor())
        # Without retries, the library cannot hide a failure.
        channel = stack.enter_context(grpc.insecure_channel(listen, [("grpc.enable_retries", 0)]))
        greet = channel.unary_unary("/demo.Greeter/Greet")
        stack.callback((done := threading.Event()).set)

        def by_grpcio():
            return greet(b"Ada", timeout=PATIENCE).decode().removesuffix(", Ada")

        def by_openai():
            chunks = models.chat.completions.create(model="small", messages=messages, stream=True)
            return "".join(c.choices[0].delta.content for c in chunks).removeprefix("Hi, says ")

        def by_curl():
            request = json.dumps({"messages": messages, "model": "org/large"})
            version, body = curl(
                "--http2-prior-knowledge", f"{url}/chat/completions", "-d", request
            )
            assert version == "2"
            return json.loads(body)["choices"][0]["message"]["content"].removeprefix("Hi, says ")

        until(lambda: all(each["details"]["proxies"] for each in project.client.pools()))
        assert [each.id for each in models.models.list()] == ["org/large", "small"]
        with pytest.raises(openai.NotFoundError, match="there is no model 'smal'"):
            models.chat.completions.create(model="smal", messages=messages)
        assert not any(project.workers(name) for name in ("greeter", "small", "large"))
        clients = by_grpcio, by_openai, by_curl
        assert list(threads.map(lambda ask: ask(), clients)) == ["one"] * 3
        every_sort_of_call(channel)

        names = queue.Queue()
        stack.callback(names.put, None)
        chat = channel.stream_stream("/demo.Greeter/Chat")(iter(names.get, None))
        names.put(b"Ada")
        assert next(chat) == b"one, Ada"
        [old] = project.workers("greeter")
        latest = {}

        def keep_asking(ask):
            while not done.wait(0.02):
                latest[ask] = ask()

        def all_is_new():
            assert not [each.result() for each in asking if each.done()]
            is_held = project.workers("greeter", id=old["id"], state="draining", holds=["requests"])
            are_replaced = all(len(project.workers(name)) == 1 for name in ("small", "large"))
            return list(latest.values()) == ["two"] * 3 and is_held and are_replaced

        asking = [threads.submit(keep_asking, ask) for ask in clients]
        write("two")
        until(all_is_new, PATIENCE)
        names.put(b"Grace")
        assert next(chat) == b"one, Grace"
        chat.cancel()
        project.wait_for(0, "greeter", id=old["id"])
        done.set()
        assert [each.result() for each in asking] == [None] * 3


def every_sort_of_call(channel):
    greet, large = channel.unary_unary("/demo.Greeter/Greet"), b"x" * 3_000_000
    reply, call = greet.with_call(large, timeout=PATIENCE)
    assert (reply.endswith(b", " + large), call.trailing_metadata()[0].key) == (True, "pid")
    assert b"".join(channel.unary_stream("/demo.Greeter/Spell")(b"Ada" * 100)) == b"Ada" * 100
    assert channel.stream_unary("/demo.Greeter/Join")(iter([b"a", b"b"])) == b"a b"

    silence = queue.Queue()
    slow = channel.stream_unary("/demo.Greeter/Join").future(iter(silence.get, None), timeout=0.2)
    failures = [greet.future(b""), channel.unary_unary("/other/Call").future(b""), slow]
    codes = [each.exception(PATIENCE).code().name for each in failures]
    silence.put(None)
    assert codes == ["INVALID_ARGUMENT", "UNIMPLEMENTED", "DEADLINE_EXCEEDED"]
    assert failures[0].details() == "there is nobody to greet"
