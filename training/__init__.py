"""Measures programs on this machine and trains the cost model that ships inside `tune`."""
