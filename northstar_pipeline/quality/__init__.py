"""Rules about the warehouse, and their results."""
