"""The page: its files, and signing in to it. Its data comes from `server/routes/`."""
