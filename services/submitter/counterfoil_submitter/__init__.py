"""The submitter: the only way out. It intercepts, sends once, keeps the receipt, polls and downloads."""
