"""Local workers: the same tasks as on a fleet, with nothing to start.

client's process               fork server             workers (`child`)
dispatcher ── pool ──────────► imports once, ─ forks ─► one model each
               └──────────────── a socket to each worker ──┘
"""
