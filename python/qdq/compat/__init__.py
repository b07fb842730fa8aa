"""Other libraries' quantizers, by their own names."""

from qdq.compat import mase

__all__ = ["mase"]
