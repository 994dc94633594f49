"""The frontier is the quality that routing reaches at each cost, on tasks that it has never seen."""
