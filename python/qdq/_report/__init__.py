"""What quantization does to each layer, and recipes that follow from it."""
