"""Traces an optimizer's `step` into one function of `nn` ops for each kind of parameter.

The step runs on a `replica` of the optimizer, with the user's own parameters as keys. `calls`
swaps each of them for one of the symbolic `tensors`, whose ops go into a `graph`. Hyperparameters
and the results of `item()` are symbolic `numbers`, which `shadows` lets through `math` and `float`.
Where Python branches on data, the step runs again until it has taken all `paths`. `trace` then
joins the paths, and the first step with the later steps, by selects.
"""
