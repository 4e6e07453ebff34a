"""Calls the services over gRPC: channels, credentials, errors and paging."""
