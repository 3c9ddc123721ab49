"""Benchmarks and studies. Run each from the checkout with `python -m experiments.NAME`."""
