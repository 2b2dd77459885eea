"""`graphc.compile`: records what a function does to tensors and to Python's objects, and replays it.

| where | job |
|---|---|
| `function` | the decorator: tries the traces that it has, and otherwise makes another |
| `tracing`, `trace` | runs the function once, under torch's modes, and holds what is being recorded |
| `world/` | the Python objects that the function can reach: guards on them, and its changes to them |
| `tensors/` | traced tensors, their views, and torch's operators and methods on them |
| `operators/` | each of torch's operators, in graphc's |
| `autograd/` | passes, `.grad`, hooks, custom functions and optimizers |
| `scans/` | `graphc.scan`, traced and as a plain loop |
| `numbers` | Python numbers that vary from call to call |
| `patches`, `conversions` | what is replaced during a trace, since no mode of torch's sees it |
| `finish`, `binding`, `variant` | turns a trace into what runs on each call |
"""
