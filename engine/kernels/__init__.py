"""Kernels, written in the language of `engine.ir`. A kernel's fields are its shapes and its schedule."""
