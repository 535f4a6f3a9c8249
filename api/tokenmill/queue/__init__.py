"""The only code that talks to Redis and RQ.

`connection` reaches the server, `records` holds all that depends on RQ, and `lua/` makes every change atomic.
`producer` is what a client calls, `consumer` what a worker or daemon calls.
"""
