"""Counting on an NVIDIA GPU with CuPy. A fit on the CPU never imports this package."""
