"""The page: its files, its charts, and signing in. Its views are `server/routes/page_*.py`."""
