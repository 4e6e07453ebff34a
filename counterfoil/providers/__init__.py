"""What is known of each provider: its routes, how to read its requests and replies, and its prices."""
