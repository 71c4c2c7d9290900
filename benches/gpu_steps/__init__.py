"""The steps of `python benches/gpu.py`, and what runs, stores and reports them."""
