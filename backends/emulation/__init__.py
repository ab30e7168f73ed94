"""An emulator of the CUDA runtime and of NCCL, which runs under a stock CUDA wheel of torch."""
