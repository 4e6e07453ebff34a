"""The command line. Each command parses its arguments, calls `counterfoil.api`, and prints."""
