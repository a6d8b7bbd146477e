"""A streaming proxy of FastAPI and httpx, which is SkyPilot's design."""

import os

import httpx
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

app = FastAPI()
origin = httpx.AsyncClient(base_url=os.environ["ORIGIN"])


@app.api_route("/{path:path}", methods=["GET", "POST"])
async def forward(request: Request) -> StreamingResponse:
    outgoing = origin.build_request(
        request.method, request.url.path, headers=request.headers.raw, content=await request.body()
    )
    reply = await origin.send(outgoing, stream=True)
    return StreamingResponse(
        reply.aiter_raw(), reply.status_code, reply.headers, background=BackgroundTask(reply.aclose)
    )
