"""One module or package for each sink `type:`."""
