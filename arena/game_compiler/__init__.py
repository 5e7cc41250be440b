"""`CompiledGame`: rules that are plain scalar functions over a state array, compiled with Numba."""
