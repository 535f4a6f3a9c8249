"""`tokenmill worker`.

In the daemon: `supervisor` starts and replaces workers, `reconciler` repairs the queues, `monitor` serves health and
metrics. In each worker: `child` is the process, `worker` runs tasks, `heartbeat` keeps their leases.
"""
