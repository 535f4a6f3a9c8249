"""`tokenmill worker`.

In the daemon: `daemon` starts and replaces workers, `reconciler` repairs the queues, `monitor` serves health and
metrics. In each worker: `child` is the process, and `feed` brings it work from Redis. Both use `ledger`.
"""
