"""Tunes, builds and times `tune` beside its peers. Run `python -m benches.compare --help`."""
