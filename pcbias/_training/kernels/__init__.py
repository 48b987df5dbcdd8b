"""Kernels for the class-space step, which are compiled for this CPU as they are needed.

They are written in LLVM's own terms, since numba's were over twice as slow at 5 to 10 classes.
llvmlite is optional: without it the steps use BLAS, which lets `make gpu-check` run on a bare host.
"""
