"""Kernels for CPUs: a task fills the registers and works in its thread's scratch memory."""
