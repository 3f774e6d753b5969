"""Kernels for GPUs: a task is a work-item, and a work-group shares local memory."""
