"""Benchmarks of the search: its speed, and what its strategies and models are worth."""
