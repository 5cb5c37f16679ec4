"""Maps from encoded features to search vectors."""
