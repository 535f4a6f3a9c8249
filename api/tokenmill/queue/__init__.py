"""The only code that talks to Redis and RQ.

`connection` reaches the server, and `records` has the names of what lies there. `small` keeps small jobs and `long`
keeps long ones. `producer` is what a client calls, `worker` is RQ's worker, `overview` reads a fleet and `upkeep`
repairs it. `script.lua` has the steps that must be atomic and that RQ has no call for.
"""
