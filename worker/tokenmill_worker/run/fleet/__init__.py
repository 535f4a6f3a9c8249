"""`tokenmill worker`.

In the daemon: `daemon` starts and replaces workers, `reconciler` repairs the queues, `monitor` keeps health and
metrics, and `probes` serves them. In each worker: `child` is the process, and `feed` brings it work from Redis. Both
use `ledger`.
"""
