"""Who may call a service or open the console, and the credentials that prove it."""
