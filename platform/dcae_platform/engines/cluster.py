"""Joining the Ray cluster that is there, or starting a private one."""

import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock
from urllib.parse import urlsplit

import ray
import torch
from ray._private import ray_constants, services
from ray._private.node import Node as RayNode

from dcae_core.errors import UsageError
from dcae_platform.placement import Node

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_TOKEN = secrets.token_hex(32)  # One for the process, since Ray keeps the first that it reads.
_OBJECT_STORE_BYTES = 256 << 20  # Frames and checkpoints travel as files, so it holds next to nothing.


@dataclass(frozen=True)
class Cluster:
    embedded: bool
    nodes: list[Node]


@contextmanager
def connected() -> Iterator[Cluster]:
    address = os.environ.get("RAY_ADDRESS") or _local_cluster()
    embedded = address in (None, "local")
    with mock.patch.dict(os.environ, _private_environment() if embedded else {}):
        if embedded:
            _start_private()
        else:
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
                raise UsageError(
                    f"Cannot join the Ray cluster at {address}: {error}\n"
                    "Set RAY_ADDRESS=local to run without it."
                ) from error
        try:
            resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            yield Cluster(
                embedded, [Node(int(has.get("CPU", 0)), int(has.get("GPU", 0))) for has in resources]
            )
        finally:
            ray.shutdown()


def _local_cluster() -> str | None:
    """The address that `ray start` left on this machine, unless that cluster has since been killed."""
    address = services.find_bootstrap_address(None)
    if address is None:
        return None
    parts = urlsplit(f"//{address}")
    try:
        socket.create_connection((parts.hostname, parts.port or 0), timeout=2).close()
    except OSError:
        return None
    return address


def _private_environment() -> dict[str, str]:
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",  # Binds to loopback, on Linux too.
        "RAY_AUTH_TOKEN": _TOKEN,
        "GLOO_SOCKET_IFNAME": _LOOPBACK,
        "NCCL_SOCKET_IFNAME": _LOOPBACK,
    }


def _start_private() -> None:
    # Ray's API server asks the cloud metadata addresses who hosts it, even with usage statistics off and
    # no dashboard. No setting stops that, and nothing here needs the server, so it is not started.
    with (
        mock.patch.object(RayNode, "start_api_server"),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        ray.init(
            "local",
            num_gpus=torch.cuda.device_count(),  # Ray would also count cards that this PyTorch cannot use.
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
