"""Benchmarks that drive the `tune` command."""
