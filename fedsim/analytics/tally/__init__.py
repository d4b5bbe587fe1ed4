"""A web service that adds up masked uploads, and its clients."""
