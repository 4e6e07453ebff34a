"""What a user wrote: reads a project from disk, checks it, prices it, and registers its keys."""
