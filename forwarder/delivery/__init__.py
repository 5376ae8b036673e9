"""Carries a journal to a sink."""
