"""What `precision=auto` stands for. It is settled once for a study, so that all its trials round alike."""

from dataclasses import dataclass, replace
from typing import Literal

from dcae_core import hardware
from dcae_platform.placement import Request, place
from dcae_platform.records.base import Record
from dcae_platform.worker.readiness import has_native_bf16
from dcae_storage.bucket import Location

Settled = Literal["fp32", "bf16"]


class _Choice(Record):
    precision: Settled


@dataclass(frozen=True)
class AutoPrecision:
    value: Settled
    path: Location

    @classmethod
    def of(cls, out: Location, key: str, request: Request, *, ask_cluster: bool) -> AutoPrecision:
        """As when the study of this key began. For a new one, bf16 if every node has it natively."""
        path = out / "manifests" / "precision" / f"{key}.json"
        if earlier := _Choice.read_if_whole(path):
            return cls(earlier.precision, path)
        native = _on_cluster(request) if ask_cluster else None
        if native is None:
            native = has_native_bf16(request.gpus != 0 and "" in hardware.gpu_faults())
        return cls("bf16" if native else "fp32", path)

    def keep(self) -> None:
        """So that the study resumes on any hardware."""
        _Choice(precision=self.value).write(self.path)


def _on_cluster(request: Request) -> bool | None:
    from dcae_platform.engines.cluster import cluster_address, connected

    if cluster_address() is None:
        return None
    with connected() as cluster:
        placement = place(request, cluster.nodes(), 1)
        # With one core each, so that every node is asked that could get a trial.
        nodes = cluster.wait_for(replace(placement, cpus=request.cpus or 1))
        answers = cluster.on_each(nodes, has_native_bf16, placement.gpus > 0)
    return bool(answers) and all(answers)
