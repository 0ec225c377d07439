"""Users' own `torch.library` ops, which each rank calls on its shards.

`rules` says how such an op may be sharded, `calls` makes it an `nn.custom_call`, `trial` holds the
rule against the op itself, and `gradients` keeps the backward pass that was registered for it.
"""
