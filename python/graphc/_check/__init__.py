"""Checks a PyTorch script by running it and watching. Every analysis is in Rust.

`watch` installs three observers: `calls` sees each torch function, `passes` each run of autograd's
engine, and `updates` the optimizers. They fill a `Log` with `values` and events. `transcript` hands
that to the checker, with the names that `names` found, and `edits` spells its helps in Python.
"""
