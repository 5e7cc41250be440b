"""The flight simulator: scalar physics, and the CPU and CUDA kernels that apply it to many games at once."""
