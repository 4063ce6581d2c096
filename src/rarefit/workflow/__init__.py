"""The commands as Python functions: read, check, encode, fit, measure, write, draw."""
