"""The Python state around a model: what a forward pass reads, and what it changes.

An exported graph holds only tensor ops. Any other value that the forward pass reads is baked into
the graph, and any other change that it makes is missing from the graph. This package records both
while the model is traced, as TorchDynamo records guards and side effects:

    def forward(self, x):
        self.calls += 1                      # An effect, which is replayed after each step.
        if self.config.scales:               # A dependency, which is checked before each step.
            x = x * min(1, self.calls / 10)  # A guard, and a setting that the host computes.

`objects` finds what the forward pass reaches, `dependencies` checks those objects, `effects`
replays the changes, and `numbers` turns the numbers that change into inputs of the program.
"""
