"""Kernels for search on an x86 processor, in C++ that is compiled on first use."""
