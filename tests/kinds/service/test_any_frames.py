"""Whatever frames a client or a worker sends, the proxy raises nothing and keeps no count."""

import asyncio
import contextlib

import uvloop
from hpack import Encoder
from hyperframe import frame
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.kinds.service.conftest import Rig
from tests.kinds.service.test_any_bytes import turns
from tests.support.fuzzing import examples
from tests.support.waiting import eventually

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
REQUEST = [(":method", "POST"), (":scheme", "http"), (":authority", "h"), (":path", "/")]
CALL = [("content-type", "application/grpc"), ("grpc-timeout", "1m")]
ODD = [("", ""), ("content-length", "1"), ("expect", "100-continue"), (":path", ""), ("A", "\n")]


def frames(*heads):
    streams, ends = st.sampled_from([1, 1, 1, 3]), st.sampled_from([[], ["END_STREAM"]])

    def headers(stream, head, odd, flags):
        # Each block has an encoder of its own, so it must not refer to an earlier one.
        block = Encoder().encode([(*field, True) for field in head + odd])
        return frame.HeadersFrame(stream, block, flags=["END_HEADERS", *flags])

    odd = st.just([]) | st.lists(st.sampled_from(ODD), max_size=1)
    head = st.builds(headers, streams, st.sampled_from(heads), odd, ends)
    other = st.one_of(
        st.builds(frame.DataFrame, streams, st.sampled_from([b"", b"x"]), flags=ends),
        st.builds(frame.RstStreamFrame, streams, st.sampled_from([0, 7, 8, 99])),
        st.builds(frame.WindowUpdateFrame, streams, st.sampled_from([1, 2**31 - 1])),
        st.builds(frame.GoAwayFrame, st.just(0), st.sampled_from([0, 1, 99])),
        st.builds(frame.SettingsFrame, st.just(0), st.sampled_from([{3: 0}, {4: 0}, {1: 0}])),
    )
    rest = st.lists(head | other, max_size=3)
    return st.builds(lambda first, more: [first, *more], head | head | other, rest)


@settings(examples(60), phases=[Phase.generate])
@given(
    frames(REQUEST, REQUEST + CALL),
    frames([(":status", "200")], [(":status", "103")], [(":status", "x")], []),
    frames(REQUEST, []),
    st.sampled_from(["http1", "http2", "http2"]),
    st.booleans(),
)
def test_any_frames(before, replies, after, protocol, one_by_one):
    uvloop.run(converse(before, replies, after, protocol, one_by_one))


async def converse(before, replies, after, protocol, one_by_one):
    async def say(peer, script):
        for each in script:
            with contextlib.suppress(RuntimeError):  # The proxy has hung up.
                peer.send(each.serialize())
            await turns(10 * one_by_one)
        await turns(20)

    bugs, hello = [], frame.SettingsFrame()
    asyncio.get_running_loop().set_exception_handler(lambda _, context: bugs.append(context))
    await (rig := Rig()).start("a", protocol=protocol)
    await say(client := await rig.client(PREFACE), [hello, *before])
    for worker in [each for each in rig.peers if each.worker]:
        await say(worker, [hello, *replies])
    await say(client, after)

    def all_has_ended():
        for peer in rig.peers:
            peer.close()
        return not rig.proxy.port.clients and not rig.report.active

    await eventually(all_has_ended)
    assert (rig.report.in_flight, rig.proxy.port.limit.streams) == ({}, 0)
    await rig.proxy.close(0, expect_workers=False)
    rig.servers["a"].close()
    await turns()
    assert not bugs
