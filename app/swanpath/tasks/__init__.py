"""One file for each kind of background work. Importing this package registers them all.

Every process that runs jobs loads every file here, so each imports PyTorch only where it is used.
"""

import importlib
import pkgutil


def register_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        if module.name != "__main__":
            importlib.import_module(f"{__name__}.{module.name}")


register_all()
