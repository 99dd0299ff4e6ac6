"""From a prepared study to a Ray that is ready for its jobs."""

import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from dcae_core.config import RunConfig
from dcae_platform import readiness
from dcae_platform.console import PROGRESS, say
from dcae_platform.data import reading
from dcae_platform.engines.cluster import Cluster, connected
from dcae_platform.placement import Placement, place
from dcae_platform.preparation import JobMaker, Prepared
from dcae_storage import atomic


@dataclass(frozen=True)
class Launch:
    cluster: Cluster
    placement: Placement
    maker: JobMaker


@contextmanager
def launched(
    study: Prepared, configs: Collection[RunConfig], trials: int, *, cache: bool
) -> Iterator[Launch]:
    """`trials` counts finished ones too, so that a resumed trial has the threads, and rounding, it had."""
    with connected() as cluster:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray's own handler prints a crash dump.
        request = replace(study.request, wait=False) if cluster.embedded else study.request
        placement = place(request, cluster.nodes(), trials)
        maker = JobMaker.for_runs(study, configs, cache=cache, other_nodes=not cluster.embedded)
        samples = [maker.job(config) for config in {reading(c): c for c in configs}.values()]
        if cluster.embedded:
            readiness.pack(samples, PROGRESS)
        else:
            nodes = cluster.wait_for(placement)
            say(f"Checking {len(nodes)} node{'s' * (len(nodes) > 1)}, and filling the frame cache there.")
            # Under a new name each time, or a copy of the folder would pass for the folder.
            with atomic.transient(study.out / study.plan.name, ".probe-") as mark:
                cluster.on_each(nodes, readiness.ready_node, samples, mark, placement.gpus > 0)
        maker.store_poses(configs)
        at_once = min(placement.at_once(cluster.nodes()), trials)
        where = "an embedded Ray" if cluster.embedded else "the Ray cluster"
        say(f"Running on {where}: {at_once} at a time, each on {placement}.")
        yield Launch(cluster, placement, maker)
