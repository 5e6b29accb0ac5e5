"""Imports ahead as a fork server does, and then runs pieces of a project, each in a fork.

Its argument is JSON: the recorded steps, and by name the code and whether it has to be exact.
It prints how each piece ended.
"""

import json
import os
import socket
import sys

from gpumatrix.node.process.wire import Channel, Import, ImportAhead
from gpumatrix.node.worker import installation
from gpumatrix.node.worker.early_imports import EarlyImports


def ending_of(early, code, exact):
    ours, theirs = map(Channel, socket.socketpair())
    if (pid := os.fork()) == 0:
        early.hide(theirs, exact)
        try:
            exec(compile(code, os.path.abspath("conftest.py"), "exec"), {"__name__": "conftest"})
            early.finish()
            theirs.send("warm")
        except Exception as error:
            theirs.send(repr(error))
        os._exit(0)
    os.waitpid(pid, 0)
    told = ours.receive()
    return getattr(told, "message", told).removeprefix("imports have changed: ")


steps, pieces, packages = json.loads(sys.argv[1])
imports = tuple(Import(module, env, None) for module, env in steps)
command = ImportAhead(
    packages or installation.digest(), imports, ("sound.py", "warns.py"), True, os.getcwd()
)
early = EarlyImports()
if early.load(command, lambda module: None):
    print(json.dumps({name: ending_of(early, *piece) for name, piece in pieces.items()}))
