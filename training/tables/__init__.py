"""Users' tables, from a file to columns of values."""
