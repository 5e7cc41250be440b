"""UCI chess engines as players."""
