"""Checks and compiles whole PyTorch training steps.

Importing this package does not import torch.
"""

from graphc._errors import Error
from graphc._native import __version__

__all__ = ["Error", "__version__"]
