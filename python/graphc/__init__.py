"""Checks and compiles whole PyTorch training steps.

Importing this package does not import torch.
"""

from graphc._check.block import check
from graphc._compiling import compile
from graphc._diagnostic import CheckError, Diagnostic, Report
from graphc._errors import Error, StepWarning
from graphc._native import __version__
from graphc._scanning import scan

__all__ = ["CheckError", "Diagnostic", "Error", "Report", "StepWarning", "__version__", "check", "compile", "scan"]
