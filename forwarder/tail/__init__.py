"""Finds and reads growing files, without knowing what their bytes mean."""
