"""`python -m northstar_pipeline` is the `northstar` command."""

from northstar_pipeline.cli.main import main

main()
