"""The web editor, and the HTTP API behind it."""
