"""librdkafka's mock cluster, and a gateway for what it lacks: TLS, SASL, a group's topics."""

import asyncio
import hashlib
import hmac
import struct
from base64 import b64decode, b64encode

from tests.support.brokers import Relay

PASSWORD = "not-for-logs"
_COMMITS, _HANDSHAKE, _VERSIONS, _AUTHENTICATE = 9, 17, 18, 36
_ALL_TOPICS = struct.pack(">i", -1)


class MockCluster:
    """It lives in a producer. A topic is made by its first message, and has 4 partitions."""

    def __init__(self):
        from confluent_kafka import Producer

        self._producer = Producer({"test.mock.num.brokers": 1, "log_level": 0, "linger.ms": 0})
        (broker,) = self._producer.list_topics(timeout=60).brokers.values()
        self.port = broker.port
        self.address = f"127.0.0.1:{broker.port}"
        self.committed = {}
        """For each topic, how many of its partitions have a commit."""

    def produce(self, topic, counts, size=1):
        """So many messages for each partition, from the first on."""
        for partition, count in enumerate(counts):
            for _ in range(count):
                self._producer.produce(topic, b"x" * size, partition=partition)
        assert self._producer.flush(60) == 0

    def commit(self, topic, offsets):
        from confluent_kafka import Consumer, TopicPartition

        consumer = Consumer({"bootstrap.servers": self.address, "group.id": "group"})
        partitions = [TopicPartition(topic, *each) for each in enumerate(offsets)]
        consumer.commit(offsets=partitions, asynchronous=False)
        self.committed[topic] = max(len(offsets), self.committed.get(topic, 0))
        consumer.close()

    def first_offset(self, topic):
        from confluent_kafka import Consumer, TopicPartition

        consumer = Consumer({"bootstrap.servers": self.address, "group.id": "other"})
        start, _ = consumer.get_watermark_offsets(TopicPartition(topic, 0), timeout=60)
        consumer.close()
        return start

    def close(self):
        del self._producer


class Gateway(Relay):
    """Names itself as the broker. With a `mechanism`, it lets only `user` and `token` through."""

    def __init__(self, cluster, tls=None, mechanism=None, token=None):
        super().__init__(cluster.port, tls)
        self.address = f"127.0.0.1:{self.port}"
        self._committed = cluster.committed
        self._mechanism = mechanism
        self._token = token

    async def carry(self, client, server):
        login, is_in = self._login(), not self._mechanism
        next(login)
        while True:
            request = await _frame(client[0])
            key, version, _, name_length = struct.unpack_from(">hhih", request)
            if key == _VERSIONS and version:  # The oldest form is the simplest to add to.
                reply = struct.pack(">hihhh", 35, 1, _VERSIONS, 0, 0)
            elif key == _HANDSHAKE:
                reply = struct.pack(">hi", 0, 1) + _text(self._mechanism.encode())
            elif key == _AUTHENTICATE:
                answer, is_in = login.send(request[14 + name_length :])
                refusal = struct.pack(">h", 58) + _text(b"Invalid username or password")
                reply = refusal if answer is None else struct.pack(">hh", 0, -1)
                reply += _sized(answer or b"")
            elif is_in or key == _VERSIONS:
                if key == _COMMITS and request.endswith(_ALL_TOPICS):
                    request = request.removesuffix(_ALL_TOPICS) + _topics(self._committed)
                server[1].write(_sized(request))
                reply = (await _frame(server[0]))[4:]
                reply = reply.replace(_broker(self.upstream), _broker(self.port))
                if key == _VERSIONS:
                    more = struct.pack(">hhhhhh", _HANDSHAKE, 0, 1, _AUTHENTICATE, 0, 0)
                    reply = struct.pack(">hi", 0, len(reply) // 6 + 1) + more + _older(reply[6:])
            else:
                return
            client[1].write(_sized(request[4:8] + reply))

    def _login(self):
        """Is sent what the client says. Yields the answer, or None, and whether it is in."""
        said = yield
        if self._mechanism == "PLAIN":
            is_right = said == f"\0user\0{PASSWORD}".encode()
        elif self._mechanism == "OAUTHBEARER":
            is_right = f"\1auth=Bearer {self._token}\1".encode() in said
        else:
            digest = self._mechanism.removeprefix("SCRAM-").replace("-", "").lower()
            first = said.removeprefix(b"n,,")
            challenge = b"r=" + first.partition(b",r=")[2] + b"ours,s=c2FsdA==,i=4096"
            final, _, proof = (yield challenge, False).partition(b",p=")
            salted = hashlib.pbkdf2_hmac(digest, PASSWORD.encode(), b"salt", 4096)
            transcript = b",".join((first, challenge, final))
            key = hmac.digest(salted, b"Client Key", digest)
            signature = hmac.digest(hashlib.new(digest, key).digest(), transcript, digest)
            is_right = b64decode(proof) == bytes(a ^ b for a, b in zip(key, signature, strict=True))
            ours = hmac.digest(hmac.digest(salted, b"Server Key", digest), transcript, digest)
            if is_right:
                yield b"v=" + b64encode(ours), True
        yield (b"" if is_right else None), is_right


async def _frame(reader: asyncio.StreamReader):
    return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))


def _sized(data):
    return len(data).to_bytes(4) + data


def _text(data):
    return len(data).to_bytes(2) + data


def _older(versions):
    """From its sixth version on, the request for commits is harder to rewrite."""
    return b"".join(
        struct.pack(">hhh", key, least, min(most, 5) if key == _COMMITS else most)
        for key, least, most in struct.iter_unpack(">hhh", versions)
    )


def _topics(committed):
    return len(committed).to_bytes(4) + b"".join(
        _text(topic.encode()) + struct.pack(f">{count + 1}i", count, *range(count))
        for topic, count in committed.items()
    )


def _broker(port):
    return b"127.0.0.1" + port.to_bytes(4)
