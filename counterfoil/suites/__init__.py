"""Loads a suite or an evaluation file into its cases, and checks that they fit one another."""
