"""Kernels for inference on an x86 processor, in C++ that is compiled on first use."""
