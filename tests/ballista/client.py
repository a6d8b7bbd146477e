"""A Ballista client that submits a query and fetches its result in separate steps.

It makes the calls that Ballista's own client makes, and DataFusion plans the SQL. Ballista's wheel
is a release behind its programs, and its command-line client would be a third long build.
"""

import uuid

import grpc
import pyarrow
from datafusion import SessionContext
from datafusion.object_store import Http
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from pyarrow import flight

VERSION = "55.0.0"
_SUBMIT = "/ballista.protobuf.SchedulerGrpc/ExecuteQueryPush"
_FAILED, _SUCCESSFUL = 3, 4


class Query:
    """Field numbers are those of ballista.proto."""

    def __init__(self, scheduler, sql, files, **settings):
        """The table `numbers` has the column `n`, and is made of the CSV files at these URLs."""
        session = SessionContext()
        origin = files[0].rpartition("/")[0]
        session.register_object_store("http://", Http(origin), origin.removeprefix("http://"))
        schema = pyarrow.schema([("n", pyarrow.int64())])
        session.register_csv("numbers", files, schema=schema, has_header=False)
        plan = session.sql(sql).logical_plan().to_bytes()
        pairs = [(4, _encoded((1, key), (2, value))) for key, value in settings.items()]
        request = _encoded((1, plan), (3, str(uuid.uuid4())), *pairs, (5, str(uuid.uuid4())))

        self._channel = grpc.insecure_channel(scheduler, [("grpc.enable_http_proxy", 0)])
        self._statuses = self._channel.unary_stream(_SUBMIT)(
            request, metadata=[("ballista-version", VERSION)], timeout=200
        )
        self._locations = []

    def wait(self):
        """Returns the job's error, or None once it has succeeded."""
        with self._channel:
            for reply in self._statuses:
                status = _decoded(_decoded(reply)[1])
                if _FAILED in status:
                    return _decoded(status[_FAILED])[1].decode()
                if _SUCCESSFUL in status:
                    fields = UnknownFieldSet(Empty.FromString(status[_SUCCESSFUL]))
                    self._locations = [_decoded(f.data) for f in fields if f.field_number == 1]
                    return None
        raise AssertionError("the scheduler hung up before the job ended")

    def close(self):
        self._channel.close()

    @property
    def ports(self):
        """Those of the executors that have the result."""
        return {_decoded(location[3])[3] for location in self._locations}

    def fetch(self):
        rows = []
        for location in self._locations:
            partition, executor = _decoded(location[2]), _decoded(location[3])
            wanted = _encoded(
                *((1, partition[1]), (2, partition.get(2, 0)), (3, partition.get(4, 0))),
                *((5, executor[2]), (6, executor[3]), (7, location.get(6)), (9, location.get(7))),
            )
            with flight.connect((executor[2].decode(), executor[3])) as client:
                table = client.do_get(flight.Ticket(_encoded((3, wanted)))).read_all()
            rows += [tuple(row.values()) for row in table.to_pylist()]
        return rows


def _decoded(message):
    return {each.field_number: each.data for each in UnknownFieldSet(Empty.FromString(message))}


def _encoded(*fields):
    message = b""
    for number, value in fields:
        if isinstance(value, int):
            message += _varint(number << 3) + _varint(value)
        elif value is not None:
            data = value.encode() if isinstance(value, str) else value
            message += _varint(number << 3 | 2) + _varint(len(data)) + data
    return message


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
