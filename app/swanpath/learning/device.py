"""Where the networks run."""

import torch

from swanpath.domain.settings import DeviceChoice


def prepare_device(choice: DeviceChoice) -> torch.device:
    # With more threads, sums are rounded differently from one machine to the next. The work is
    # spread over processes and requests instead.
    torch.set_num_threads(1)
    return torch.device("cuda" if choice == "auto" and torch.cuda.is_available() else "cpu")
