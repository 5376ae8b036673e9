"""One module or package for each source `type:`."""
