"""Pretrained potentials of other packages: their architectures, and a reader for each format."""
