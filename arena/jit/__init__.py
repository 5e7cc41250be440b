"""Game-independent Numba support: decorators, the machine code cache, struct layout and random numbers."""
