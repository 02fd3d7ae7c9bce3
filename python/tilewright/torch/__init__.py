"""The products in PyTorch: operators, derivatives, autocast, and a packed weight as a tensor."""
