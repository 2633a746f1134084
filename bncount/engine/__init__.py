"""Runs the kernels over batches: threads, devices and 64-bit totals."""
