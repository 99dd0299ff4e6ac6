"""Estimating the poses that a study reads, across the cluster, before any GPU is taken."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dcae_platform.console import PROGRESS
from dcae_platform.engines.cluster import Cluster
from dcae_platform.run.job_maker import JobMaker, caching_for
from dcae_platform.run.trial_store import Trial
from dcae_platform.worker import readiness

_LONG = 5000  # Frames, before which a few are tried
_FRAMES_A_TASK = 200  # Fewer would not earn back the start of a process.


def store_poses(cluster: Cluster, maker: JobMaker, trials: Sequence[Trial]) -> None:
    """A study that would read each of them only once leaves them to its trials."""
    study = maker.study
    data, alike = replace(study.data, shared_folder=study.out / "manifests"), dict[object, Trial]()
    for trial in (trial for trial in trials if trial.config.trains_here and trial.config.needs_motion):
        settings, budget = trial.config.data, trial.config.budget
        alike[settings.target == "truth", settings.merges and budget.steps * budget.batch_size] = trial
    caching = caching_for(study, [trial.config for trial in trials])
    for trial in alike.values():
        frames = data.posed(trial.config)
        if not caching:
            frames.probe()
            continue
        if sum((costs := frames.work_left()).values()) > _LONG:
            frames.probe()
        shares = _shared_out(costs, 2 * sum(node.cpus for node in cluster.nodes()))
        if len(shares) > 1 and not cluster.embedded:  # On one machine, this process's threads have all cores.
            tasks = cluster.on_any(readiness.store_poses, maker.job(trial), shares)
            list(PROGRESS.track(tasks, len(shares), "Estimating poses"))
        frames.store(PROGRESS)


def _shared_out(costs: Mapping[int, int], most: int) -> list[list[int]]:
    """The clips, in shares of about equal cost."""
    count = max(min(most, len(costs), sum(costs.values()) // _FRAMES_A_TASK), 1)
    shares, loads = [list[int]() for _ in range(count)], [0] * count
    for clip in sorted(costs, key=costs.__getitem__, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(clip)
        loads[lightest] += costs[clip]
    return shares
