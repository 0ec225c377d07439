"""The ranks as PyTorch sees them: their tensors, their processes and the connection by gloo."""
