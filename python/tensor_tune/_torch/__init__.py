"""The back end for `torch.compile`. Only PyTorch imports it, through an entry point."""
