"""The entry point of a proxy that `up` runs. The arguments are two inherited descriptors."""

import gc
import socket
import sys

import uvloop

from ebbtide.proxy.supervised import SupervisedProxy

if __name__ == "__main__":
    control, directory = map(int, sys.argv[1:])
    gc.freeze()  # A full collection would stall all requests while it visits the imported code.
    uvloop.run(SupervisedProxy(socket.socket(fileno=control), directory).run())
