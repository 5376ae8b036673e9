"""Benchmarks, run by `make bench`. See docs/performance.md."""
