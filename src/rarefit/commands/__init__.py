"""One file for each command, and the run that they return. Each command is also a Python function."""
