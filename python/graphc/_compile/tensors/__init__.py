"""Tensors as torch has them, with views and writes in place, on top of the program's values."""
