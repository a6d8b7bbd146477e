"""The page: its files, its charts, and signing in. Its routes are `server/routes/page_*.py`."""
