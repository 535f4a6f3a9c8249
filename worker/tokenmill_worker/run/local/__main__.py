"""A fork server in a new interpreter. Its argument is the client's process id, and its stdin the socket to it."""

import os
import socket
import sys

from tokenmill_worker.run.local.forkserver import serve

# Pipes that the client inherited must not stay open for as long as its workers live.
os.closerange(3, os.sysconf("SC_OPEN_MAX"))
serve(socket.socket(fileno=os.dup(0)), int(sys.argv[1]))
os._exit(0)
