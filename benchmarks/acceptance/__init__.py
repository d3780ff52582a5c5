"""Prove dsvideo on one GPU, in at most 9 minutes, with no network and no data.

    python -m benchmarks.acceptance [--tiny]

The six steps are the README's command, the same update as plain PyTorch, planned against real memory, speed beside
transformers, a resume at another ZeRO stage, and runs of V-JEPA 2. A failed check does not stop the others.
"""
