"""Running torch for a training, without leaving a mark on the program around it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from radiofix.errors import RadiofixError
from radiofix.models.estimator import Training


@contextmanager
def seeded(training: Training) -> Iterator[torch.device]:
    """Seeds torch's generators and turns gradients on, and puts both back afterwards."""
    device = _device(training.device)
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"), torch.enable_grad():
        # torch.manual_seed would also reseed GPUs that are not ours.
        torch.default_generator.manual_seed(training.seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(training.seed)
        yield device


def _device(name: str) -> torch.device:
    number = name.partition(":")[2]
    if name == "cpu":
        return torch.device("cpu")
    if int(number or 0) >= torch.cuda.device_count():
        raise RadiofixError(
            f"Cannot train on {name}: torch finds {torch.cuda.device_count()} CUDA devices. Train on cpu."
        )
    return torch.device("cuda", int(number) if number else torch.cuda.current_device())
