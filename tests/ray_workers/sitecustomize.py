"""Python runs this first. A new Ray worker has the tests fork its double, and waits for that to end."""

import os
import sys

if sys.orig_argv[1:] and sys.orig_argv[1].endswith("ray/_private/workers/default_worker.py"):
    from multiprocessing.connection import Client

    with Client(os.environ["FORK_WORKERS_AT"]) as tests:
        tests.send((os.getpid(), sys.orig_argv[1:], dict(os.environ), sys.path))
        os._exit(tests.recv())
