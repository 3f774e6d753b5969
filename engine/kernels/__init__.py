"""The kernel language, each node's kernel written once in it, and the lowering of a graph to kernels."""
