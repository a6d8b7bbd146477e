"""An HTTP proxy on asyncio's protocols, llhttp and h2. A request costs no task and no future."""
