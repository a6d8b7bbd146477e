"""An HTTP/1.1 proxy on asyncio's protocols and llhttp. A request costs no task and no future."""
