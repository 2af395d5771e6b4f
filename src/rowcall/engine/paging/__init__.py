"""Getting every page, or saying that some are missing."""
