"""A finished fit: its tables and its file."""
