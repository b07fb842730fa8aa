"""Other tools' quantized checkpoints, in and out."""
