"""The gate, the release and the report of a run."""
