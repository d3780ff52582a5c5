"""Python runs this file at the start of each process that a test launches, since its folder is on PYTHONPATH."""

import atexit
import gc
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

# Searching torch's modules for garbage would take a quarter of a short command.
gc.set_threshold(200_000)
atexit.register(gc.freeze)


class TorchLoader(SourceFileLoader):
    """Plugs in the simulated card right after torch is imported, so processes that never import torch stay light."""

    def exec_module(self, module):
        super().exec_module(module)
        from tests.card.simulation import install

        install()
        gc.freeze()


class TorchFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name)
        spec.loader = TorchLoader(name, spec.origin)
        return spec


if "SIMULATED_CARD" in os.environ:
    sys.meta_path.insert(0, TorchFinder)
