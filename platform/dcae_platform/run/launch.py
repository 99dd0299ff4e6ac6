"""From a prepared study to a Ray that is ready for its jobs."""

from collections.abc import Sequence
from dataclasses import replace

from dcae_platform.console import PROGRESS, duration, say
from dcae_platform.data.dataset import reading
from dcae_platform.engines.cluster import Cluster
from dcae_platform.placement import Placement, place
from dcae_platform.run.job_maker import JobMaker
from dcae_platform.run.poses import store_poses
from dcae_platform.run.preparation import Prepared
from dcae_platform.run.trial_store import Trial
from dcae_platform.worker import readiness
from dcae_platform.worker.cost import cost_of_jobs, is_long
from dcae_platform.worker.readiness import has_native_bf16
from dcae_storage import atomic


def make_ready(
    cluster: Cluster, study: Prepared, pending: Sequence[Trial], models: int, *, cache: bool
) -> tuple[Placement, JobMaker]:
    """`models` counts finished ones too, so that a resumed trial has the threads, and rounding, it had."""
    request = replace(study.request, wait=False) if cluster.embedded else study.request
    placement = place(request, cluster.nodes(), models)
    timed = [trial for trial in pending if not study.store.finished(trial.id)]
    configs = [trial.config for trial in timed]
    maker = JobMaker.for_runs(study, configs, cache=cache, other_nodes=not cluster.embedded)
    samples = [maker.job(trial) for trial in {reading(each.config): each for each in pending}.values()]
    nodes = cluster.wait_for(placement)
    at_once = min(placement.at_once(cluster.nodes()), models)
    if is_long(configs, study.data):
        _say_time(cluster, placement, maker, timed, at_once)
    if cluster.embedded:
        readiness.pack(samples, PROGRESS)
        native = [has_native_bf16(placement.gpus > 0)]
    else:
        say(f"Checking {len(nodes)} node{'s' * (len(nodes) > 1)}, and filling the frame cache there.")
        # Under a new name each time, or a copy of the folder would pass for the folder.
        with atomic.transient(study.out / study.plan.name, ".probe-") as mark:
            native = cluster.on_each(nodes, readiness.ready_node, samples, mark, placement.gpus > 0)
    store_poses(cluster, maker, timed)
    study.precision.keep()
    precisions = sorted({config.precision for config in configs if config.trains_here})
    where = "an embedded Ray" if cluster.embedded else "the Ray cluster"
    rounding = f", in {' and '.join(precisions)}" if precisions else ""
    say(f"Running on {where}: {at_once} at a time, each on {placement}{rounding}.")
    if "bf16" in precisions and not all(native):
        say("Some of this hardware emulates bf16, slowly. --set precision=fp32 starts over without it.")
    if len(timed) < len(pending):
        say(f"{len(pending) - len(timed):,} finished trials are only scored with the new metrics.")
    return placement, maker


def _say_time(
    cluster: Cluster, placement: Placement, maker: JobMaker, trials: list[Trial], at_once: int
) -> None:
    """Timed on a worker, since the driver's machine may be of another kind. A trial will name any fault."""
    say("Timing a few steps.")
    jobs, configs = [maker.job(trial) for trial in trials], [trial.config for trial in trials]
    if cost := cluster.on_a_worker(placement, cost_of_jobs, jobs, placement):
        seconds = cost.seconds / placement.workers / max(min(at_once, sum(c.trains_here for c in configs)), 1)
        unpruned = " if no trial is pruned" if maker.study.plan.search else ""
        say(f"Estimated time{unpruned}: {duration(seconds)}, on {cost.device}.")
        if not placement.gpus and any(getattr(config.method, "narrowing", None) == 1 for config in configs):
            say("The small networks suit a CPU better: --method NAME-small, or for a sweep --small.")
