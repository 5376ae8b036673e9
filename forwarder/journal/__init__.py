"""The state folder: two journals of batches, and one database of positions and cursors."""
