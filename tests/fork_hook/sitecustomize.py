"""Python runs this first. A process of Ray's or MLflow's has the tests fork its double, and waits for it."""

import os
import sys

_SCRIPTS = ("/setup_worker.py", "/default_worker.py", "/dashboard/agent.py", "/runtime_env/agent/main.py")

match [each for each in sys.orig_argv[1:] if each != "-u"]:
    case [script, "status" | "job", *_] as arguments if script.endswith("/ray"):
        pass
    case [script, *_] as arguments if script.endswith(_SCRIPTS):
        pass
    case ["-m", "mlflow" | "uvicorn", *_] as arguments:
        pass
    case ["-X", "forked", *arguments]:  # For a command in a shell script
        pass
    case _:
        arguments = []

if arguments:
    from multiprocessing.connection import Client

    with Client(os.environ["FORK_DOUBLES_AT"]) as tests:
        tests.send((os.getpid(), arguments, dict(os.environ), sys.path))
        if (status := tests.recv()) is not None:
            os._exit(status)
