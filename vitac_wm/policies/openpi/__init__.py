"""openpi's websocket protocol: a client that needs no torch, and a server."""
