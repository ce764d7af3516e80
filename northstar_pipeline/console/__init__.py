"""The steward's console: requests in, one call out."""
