"""`tokenmill serve`: an HTTP front for a client, and a dashboard.

request ─► guard ─► app ─► an endpoint of `llama_server`, `batch`, `long_jobs`, `datasets` or `monitor` ─► service

`access` says which requests need the token, and `connection` drops silent clients.
With a local model, `local` answers small requests without a worker. `side` keeps heavy work out of this process.
"""
