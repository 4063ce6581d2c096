"""`python -m rarefit` is the `rarefit` command."""

from rarefit.cli import main

main()
