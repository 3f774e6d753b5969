"""The problems that kernels solve, and the kernels that run on every kind of device."""
