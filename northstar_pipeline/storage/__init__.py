"""Where things live: raw, state, the work databases and Dagster's history."""
