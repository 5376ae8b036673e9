"""Wires the parts together, and starts and stops them."""
