"""Generated kernels as PyTorch operators. Exported programs name them, so their schemas stay."""
