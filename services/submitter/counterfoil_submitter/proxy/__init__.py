"""The HTTP proxy that agents talk to: it identifies each caller and hands each request to its handler."""
