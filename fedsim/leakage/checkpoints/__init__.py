"""A file from which a killed run goes on to the same result."""
