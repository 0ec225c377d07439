"""The Python state around a model: what a forward pass reads of it, and what it changes.

A graph holds tensor ops alone. Whatever else the forward pass reads is compiled into it, and
whatever else it changes is missing from it. This package records both while the model is traced:

    def forward(self, x):
        self.calls += 1                      # An effect, which is repeated after each step.
        if self.config.scales:               # A dependency, which is checked before each step.
            x = x * min(1, self.calls / 10)  # A guard, and a setting that the host works out.
"""
