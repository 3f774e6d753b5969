"""What OpenCL and OpenGL ES share: C-like source, the plan over a driver's queue, its self-check and the tuner."""
