"""The rules of a lane, as pure functions: what comes next, and what each result changes."""
