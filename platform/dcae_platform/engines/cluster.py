"""Joining the Ray cluster that is there, or starting a private one, and reaching its nodes."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dcae_core.errors import UsageError
from dcae_platform.console import say
from dcae_platform.engines import embedded
from dcae_platform.identity import PACKAGE_FOLDERS
from dcae_platform.placement import Node, Placement
from dcae_storage.errors import DataError, first_few

_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # The variable in which a submitted job gets its settings
_REMINDER_S = 60.0
_INSTALL = ". Install the libraries that dcae needs there, in the driver's versions."


@dataclass(frozen=True)
class Cluster:
    embedded: bool

    def nodes(self) -> list[Node]:
        """Those that are alive now."""
        return [
            Node(
                int(node["Resources"].get("CPU", 0)),
                int(node["Resources"].get("GPU", 0)),
                node["NodeID"],
                f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})",
            )
            for node in ray.nodes()
            if node["Alive"]
        ]

    def wait_for(self, placement: Placement) -> list[Node]:
        """The nodes that can take a worker, once a whole trial fits."""
        waiter = NodeWaiter(placement)
        if not waiter.is_over(nodes := self.nodes()):
            # An autoscaler adds nodes for what is asked of Ray and does not fit.
            asked = ray.util.placement_group(
                [{"CPU": placement.cpus, "GPU": placement.gpus}] * placement.workers
            )
            try:
                while not waiter.is_over(nodes := self.nodes()):
                    time.sleep(1)
            finally:
                ray.util.remove_placement_group(asked)
        return [node for node in nodes if node.holds(placement.cpus, placement.gpus)]

    def on_each[Answer](
        self, nodes: Sequence[Node], function: Callable[..., Answer], *arguments: object
    ) -> list[Answer]:
        """Call it on all the nodes at once. The first error is raised; a node that dies is passed over."""
        task: Any = ray.remote(num_cpus=0, max_calls=_most_calls(nodes), max_retries=0)(function)
        calls = {
            task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)).remote(
                *arguments
            ): node
            for node in nodes
        }
        answers = []
        while calls:
            done, _ = ray.wait(list(calls), timeout=_REMINDER_S)
            if not done:
                say(f"Still waiting for {first_few([node.name for node in calls.values()])}.")
                continue
            node = calls.pop(done[0])
            try:
                answers.append(ray.get(done[0]))
            except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
                cause = unwrapped(error)
                last = str(cause).strip().rpartition("\n")[2]
                cure = "" if isinstance(cause, UsageError | DataError | OSError) else _INSTALL
                raise UsageError(f"Node {node.name} is not ready. {last}{cure}") from error
            except ray.exceptions.RayError:
                continue
        return answers

    def on_any(
        self, function: Callable[..., object], first: object, seconds: Sequence[object]
    ) -> Iterator[None]:
        """Call it once for each second argument, on a core each, and yield as the calls end in any way."""
        task: Any = ray.remote(num_cpus=1, max_calls=_most_calls(self.nodes()))(function)
        calls = [task.remote(first, second) for second in seconds]
        while calls:
            _, calls = ray.wait(calls)
            yield

    def on_a_worker[Answer](
        self, placement: Placement, function: Callable[..., Answer], *arguments: object
    ) -> Answer | None:
        """Call it with the resources of one worker. None if it fails, however that happens."""
        task: Any = ray.remote(
            num_cpus=placement.cpus, num_gpus=placement.gpus, max_calls=int(placement.gpus > 0), max_retries=0
        )(function)
        try:
            return ray.get(task.remote(*arguments))
        except ray.exceptions.RayError:
            return None


class NodeWaiter:
    """Says, now and then, that no trial fits the nodes."""

    def __init__(self, placement: Placement) -> None:
        self._placement, self._due = placement, 0.0

    def is_over(self, nodes: Sequence[Node]) -> bool:
        if self._placement.fitting(nodes):
            self._due = 0
            return True
        if time.monotonic() >= self._due:
            say(f"Waiting for nodes. {self._placement.shortfall(nodes)}")
            self._due = time.monotonic() + _REMINDER_S
        return False


def _most_calls(nodes: Sequence[Node]) -> int:
    """A process that is kept (0) has PyTorch loaded for the next task. One that has seen the GPUs must go."""
    return int(any(node.gpus for node in nodes))


def unwrapped(error: BaseException) -> BaseException:
    """A worker's own error, without Ray's wrapping."""
    while isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    return error


def cluster_address() -> str | None:
    """Of the cluster that a study would join. None if it would start an embedded Ray."""
    if ray.is_initialized():
        return str(ray.get_runtime_context().gcs_address)
    address = os.environ.get("RAY_ADDRESS") or embedded.local_cluster()
    return None if address == "local" else address


@contextmanager
def connected() -> Iterator[Cluster]:
    if ray.is_initialized():  # By the program that runs the study, which keeps it
        yield Cluster(embedded=False)
        return
    address = cluster_address()
    environment = embedded.environment() if address is None else {"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}
    with mock.patch.dict(os.environ, environment):
        if address is None:
            embedded.start()
        else:
            try:
                ray.init(address, runtime_env=_code(), log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
                raise UsageError(
                    f"Cannot join the Ray cluster at {address}: {error}\n"
                    "Set RAY_ADDRESS=local to run without it."
                ) from error
        try:
            yield Cluster(embedded=address is None)
        finally:
            ray.shutdown()


def _code() -> dict[str, list[str]]:
    """Our packages, for Ray to put on every worker's path, ahead of any that a submitted job brings."""
    job = json.loads(os.environ.get(_JOB_CONFIG, "{}")).get("runtime_env", {})
    return {"py_modules": [*PACKAGE_FOLDERS, *job.get("py_modules", [])], "excludes": ["__pycache__"]}
