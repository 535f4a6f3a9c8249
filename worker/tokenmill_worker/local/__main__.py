"""A nursery in a new interpreter. Its argument is the client's process id, and its stdin the socket to the client."""

import os
import socket
import sys

from tokenmill_worker.local.nursery import serve

serve(socket.socket(fileno=os.dup(0)), int(sys.argv[1]))
os._exit(0)
