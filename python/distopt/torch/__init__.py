"""Trains PyTorch models. Each sub-package imports only those that are listed before it.

    tape      Records how meta tensors are initialised.
    ranks     The ranks' tensors and processes, and gloo.
    storage   The memory of the user's tensors.
    ir        Programs of `nn` ops, and their printer.
    source    Places and names in the user's code, for messages.
    graph     Rewrites of an exported FX graph.
    aten      Converters from ATen ops to `nn` ops.
    custom    Users' own ops, which the ranks call.
    host      The Python state that a forward pass reads and writes.
    meta      The initial values of meta tensors.
    capture   Runs a model under `torch.export`.
    frontend  Translates a captured graph to a function of `nn` ops.
    optim     The user's optimizer and schedulers.
    state     Keeps the user's tensors and the ranks' copies equal.
    pretrained  Hugging Face's folders of weights.
    trainer   The trainer, its programs and its checkpoints.

`import distopt` imports this module and `tape`, so neither may import PyTorch.
"""
