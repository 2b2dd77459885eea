"""Autograd's interface, on the program's passes, accumulators and optimizers."""
