"""Getting the most from the device at hand."""

import ctypes
import functools
import os
import platform
import subprocess
import sys
from contextlib import AbstractContextManager
from typing import Literal

import cv2
import torch

from dcae_core.errors import UsageError

Precision = Literal["auto", "fp32", "bf16"]

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def device(*, gpu: bool | None) -> torch.device:
    """None takes the GPU if there is one that works."""
    if gpu is None:
        gpu = torch.cuda.is_available() and not gpu_fault()
    elif gpu and (fault := gpu_fault()):
        raise UsageError(f"{fault} Install a build of PyTorch that suits it, or pass --gpus 0.")
    return torch.device("cuda" if gpu else "cpu")


def gpu_fault(index: int | None = None) -> str:
    """Why no kernel runs on that card; empty if one does. PyTorch also counts cards that it has none for."""
    try:
        torch.ones(1, device="cuda" if index is None else index).add_(1).item()
    except (AssertionError, RuntimeError) as error:  # The first is that of a build without CUDA.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        return f"PyTorch {torch.__version__} cannot use the GPU of {platform.node()}: {reason}."
    return ""


@functools.cache
def gpu_faults() -> list[str]:
    """Of each card that PyTorch counts. Another process tries them, so that this one holds none."""
    if not (count := torch.cuda.device_count()):
        return []
    program = f"from {__name__} import gpu_fault; print(*map(gpu_fault, range({count})), sep='\\n')"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    crashed = f"PyTorch {torch.__version__} crashes on the GPU of {platform.node()}."
    return [crashed] * count if done.returncode else done.stdout.splitlines()[-count:]


def to_device[Module: torch.nn.Module](module: Module, device: torch.device) -> Module:
    """On the device, with channels last: the layout that convolution kernels work in."""
    return module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def tune_process(threads: int) -> None:
    """Use exactly `threads` cores, and keep freed memory for the next step."""
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    if platform.libc_ver()[0] == "glibc":
        # Otherwise every large tensor goes back to the system, and faults in again page by page.
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)


def without_tf32(*, tuned: bool) -> AbstractContextManager[None]:
    """cuDNN otherwise rounds fp32 to 10 bits, which are steps of 3 cm at 50 m.

    `tuned` has it time its kernels on each new shape, which repays in training.
    """
    return torch.backends.cudnn.flags(enabled=True, benchmark=tuned, allow_tf32=False)


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    """`auto` takes bf16 only where it is native: emulated, it is slower than fp32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{torch.cpu.get_capabilities()['cpu_name']}, {threads} thread{'s' * (threads > 1)}"
