"""Where the networks run."""

import torch
from threadpoolctl import threadpool_limits

from swanpath.domain.settings import DeviceChoice


def prepare_device(choice: DeviceChoice) -> torch.device:
    # With more threads, sums are rounded differently from one machine to the next. The work is
    # spread over processes and requests instead.
    torch.set_num_threads(1)
    # NumPy's and SciPy's threads would spin on the other cores after every small product.
    threadpool_limits(1, user_api="blas")
    return torch.device("cuda" if choice == "auto" and torch.cuda.is_available() else "cpu")
