"""The page and the monitoring files, which share one controller and one browser."""
