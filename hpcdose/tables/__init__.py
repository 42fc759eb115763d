"""Users' tables: their cells, and the files that hold them."""
