"""The job queue's operations. Each runs in a transaction, and notes what it has changed."""
