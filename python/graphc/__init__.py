"""Checks and compiles whole PyTorch training steps.

Importing this package does not import torch.
"""

from graphc._compiling import compile
from graphc._errors import Error, StepWarning
from graphc._native import __version__

__all__ = ["Error", "StepWarning", "__version__", "compile"]
