"""What all layers are built from."""
