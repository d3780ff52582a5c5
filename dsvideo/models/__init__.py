"""The networks: plain `nn.Module`s with the original parameter names. `Architecture.build` makes one."""

from dsvideo.models.encoder import Model

__all__ = ["Model"]
