"""The ledger's pure rules. They see records, and never the database."""
