"""The rules of a lane: what comes next, and what each result changes. No I/O."""
