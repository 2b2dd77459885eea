"""The Python objects that a step can reach.

Python code reaches objects only through its closure, its arguments, the items of containers, and
the globals and attributes that it names. `watcher` sees each piece of code before it first runs,
and `walk` then follows the names in it. That one walk gives a guard on everything that the step can
read, a copy of everything that it can change (`holders`), and a path to each of its tensors.
"""
