"""A Ray of our own, which listens on loopback and contacts nobody. Ray's private names are all here.

Ray has no settings for some of that. If a release moves these names, nothing starts.
"""

import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray
from torch import distributed

from dcae_core import hardware
from dcae_core.errors import UsageError
from dcae_platform.console import say

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_TOKEN = secrets.token_hex(32)  # One for the process, since Ray keeps the first that it reads.
_OBJECT_STORE_BYTES = 256 << 20  # Frames and checkpoints travel as files, so it holds next to nothing.


def local_cluster() -> str | None:
    """The address that `ray start` left on this machine, unless that cluster has since been killed."""
    address = _private("ray._private.services:find_bootstrap_address")(None)
    if address is None:
        return None
    parts = urlsplit(f"//{address}")
    try:
        socket.create_connection((parts.hostname, parts.port or 0), timeout=2).close()
    except OSError:
        return None
    return address


def environment() -> dict[str, str]:
    """For this process, from before the start until after the end."""
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        _private("ray._private.ray_constants:ENABLE_RAY_CLUSTERS_ENV_VAR"): "0",  # Binds to loopback.
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # A process of its own, for nodes that can be drained
        # Tune and Train ask for workers of their own, so those that Ray starts ahead would only cost time.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "GLOO_SOCKET_IFNAME": _LOOPBACK,
        "NCCL_SOCKET_IFNAME": _LOOPBACK,
    }
    if any(faults := hardware.gpu_faults()):
        say(f"{max(faults)} It is left out.")
        given = os.environ.get("CUDA_VISIBLE_DEVICES")
        cards = given.split(",") if given else map(str, range(len(faults)))
        working = (card for card, fault in zip(cards, faults, strict=False) if not fault)
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(working)
    return variables


def start() -> None:
    _private("ray._raylet:Config.initialize")("")  # It read RAY_AUTH_MODE when it was imported.
    # Ray's API server asks the cloud metadata addresses who hosts it, even with usage statistics off and
    # no dashboard. No setting stops that, and nothing here needs the server, so it is not started.
    with (
        _replaced("ray._private.node:Node.start_api_server", mock.Mock()),
        _replaced("ray._private.ray_constants:ENABLE_RAY_CLUSTER", False),
        # Nothing scales, and no log is shown, so these two processes would only delay the start.
        _replaced("ray._private.node:Node.start_monitor", mock.Mock()),
        _replaced("ray._private.node:Node.start_log_monitor", mock.Mock()),
    ):
        ray.init(
            "local",
            num_gpus=hardware.gpu_faults().count(""),  # Ray would also count cards that PyTorch cannot use.
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )


@contextmanager
def training(backend: str, folder: str) -> Iterator[Any]:
    """For running Ray Train. It yields a `TorchConfig` whose workers meet through a file in `folder`.

    PyTorch's usual meeting point would listen on every network interface.
    """
    from ray.train.torch import TorchConfig

    class Backend(TorchConfig().backend_cls):  # type: ignore[misc]
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            count, timeout = len(worker_group), timedelta(seconds=backend_config.timeout_s)

            def join(rank: int) -> None:
                store = distributed.FileStore(str(Path(folder) / "rendezvous"), count)
                distributed.init_process_group(
                    backend, store=store, rank=rank, world_size=count, timeout=timeout
                )

            ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(count)])

    @dataclass
    class Config(TorchConfig):
        @property
        def backend_cls(self) -> type:
            return Backend

    callbacks, trainer = (
        _private("ray.train.v2._internal.execution:callback"),
        "ray.train.v2.api.data_parallel_trainer",
    )

    class NoDatasets(callbacks.WorkerGroupCallback):  # type: ignore[name-defined]
        """Ray's own starts a process to share out its data sets, even if there are none."""

        def before_init_train_context(self, workers: list[object]) -> dict[str, list[None]]:
            return {"dataset_shard_provider": [None] * len(workers)}

    with (
        _replaced(f"{trainer}:DatasetsCallback", lambda **_: NoDatasets()),
        # This watchdog asks the API server, and without one would hold up each end by 12 s.
        _replaced(f"{trainer}:PlacementGroupCleanerCallback", callbacks.ControllerCallback),
    ):
        yield Config(backend)


def withholding_keys() -> AbstractContextManager[object]:
    """For running Tune, on any cluster.

    It would copy the driver's AWS keys into every actor's settings, and so onto the workers' command lines.
    """
    if not any(variable.startswith("AWS_") for variable in os.environ):
        return nullcontext()
    name = "ray.tune.execution.class_cache:ENV_VARS_TO_PROPAGATE"
    copied = _private(name, "withhold your AWS keys from", "use a role in place of keys")
    return _replaced(name, {variable for variable in copied if not variable.startswith("AWS_")})


def _replaced(name: str, value: object) -> Any:
    _private(name)
    return mock.patch(name.replace(":", "."), value)


def _private(
    name: str, aim: str = "start a private", cure: str = "start a cluster yourself and set RAY_ADDRESS"
) -> Any:
    try:
        return resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"dcae cannot {aim} Ray {ray.__version__}, which lacks {name}. "
            f"Install Ray 2.59 to 2.61, or {cure}."
        ) from error
