"""Choose what a model runs on: its device, its floating-point type and its threads."""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

from somebus_sim.support.errors import InputError, check_choice


def check_hardware(device: str, dtype: str, is_local: bool = True) -> dict[str, str]:
    """Return `device` and `dtype` in torch's spelling, or raise `InputError`.

    The device must also exist on this machine, unless `is_local` is false because the work will run
    on a cluster's workers.
    """
    device = str(device).strip().lower().replace("gpu", "cuda")
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", device):
        raise InputError(f"unknown device {device!r}; choose from cpu, cuda, cuda:N, mps")
    dtype = check_choice("dtype", dtype, ("float64", "float32"))
    if device == "mps" and dtype == "float64":
        raise InputError('the mps device has no float64; use `dtype="float32"`')
    if is_local:
        require_device(device)
    return {"device": device, "dtype": dtype}


def require_device(device: object) -> None:
    """Raise `InputError` if `device` names a GPU that torch cannot find on this machine."""
    kind, _, index = str(device).replace("gpu", "cuda").partition(":")
    if kind in ("cuda", "mps"):
        import torch  # slow to import, and not needed for the CPU

        found = getattr(torch, kind).device_count()
        indices = [str(number) for number in range(found)]
        if (index or "0") not in indices:
            raise InputError(
                f"there is no device {device}: torch {torch.__version__} sees {found} of that "
                'kind; use `device="cpu"`, or install a build of torch for your GPU'
            )


def available_device(accelerator: object) -> str:
    """Return torch's name for an accelerator, or `cpu` if this machine does not have it."""
    device = str(accelerator).replace("gpu", "cuda").replace("auto", "cuda")
    try:
        require_device(device)
    except InputError:
        return "cpu"
    return device if device.startswith(("cuda", "mps")) else "cpu"


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit NumPy, scikit-learn and torch to one thread inside the block.

    A sum that is split over threads rounds differently, so results would otherwise depend on the
    number of workers.
    """
    with ExitStack() as stack:
        torch = sys.modules.get("torch")
        if torch is not None:  # threadpoolctl cannot limit torch's own threads
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        yield
