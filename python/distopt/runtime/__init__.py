"""The binding of the C API: jobs, sessions, plans and reports. It needs neither PyTorch nor JAX."""
