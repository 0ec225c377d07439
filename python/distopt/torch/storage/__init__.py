"""The memory of the user's tensors: who shares it, and when the script first touches it."""
