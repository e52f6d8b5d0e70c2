"""Reads tarn in batches. The PyTorch classes are in `tarnfs.torch`, so that this needs no torch."""

from .filesystem import TarnFileSystem
from .samples import Sample, Samples

__all__ = ["Sample", "Samples", "TarnFileSystem"]
