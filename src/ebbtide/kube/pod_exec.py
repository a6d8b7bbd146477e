"""Reading the result of a command in a pod. Each message starts with its channel's number."""

import json

import aiohttp

from ebbtide.model.backend import Completed
from ebbtide.model.errors import EbbtideError

PROTOCOL = "v4.channel.k8s.io"
_MAX_OUTPUT = 64 * 1024
_STDOUT, _STDERR, _STATUS = 1, 2, 3


async def read_result(socket: aiohttp.ClientWebSocketResponse) -> Completed:
    channels = {_STDOUT: b"", _STDERR: b"", _STATUS: b""}
    async for message in socket:
        if message.type is not aiohttp.WSMsgType.BINARY or not message.data:
            continue
        if (channel := message.data[0]) in channels:
            data = channels[channel] + message.data[1:]
            if channel == _STDOUT and len(data) > _MAX_OUTPUT:
                raise EbbtideError(f"printed more than {_MAX_OUTPUT // 1024} KiB")
            channels[channel] = data[-_MAX_OUTPUT:]
    stdout, stderr = (channels[each].decode(errors="replace") for each in (_STDOUT, _STDERR))
    return Completed(_exit_code(channels[_STATUS]), stdout, stderr)


def _exit_code(data: bytes) -> int:
    try:
        status = json.loads(data)
        if status["status"] == "Success":
            return 0
        for cause in status.get("details", {}).get("causes", ()):
            if cause.get("reason") == "ExitCode":
                return int(cause["message"])
        message = " ".join(status["message"].split())
    except (ValueError, KeyError, TypeError, AttributeError):
        # A closed connection must not pass for a command that succeeded in silence.
        raise EbbtideError("the connection ended before the command did") from None
    raise EbbtideError(f"cannot run the command: {message[:500]}")
