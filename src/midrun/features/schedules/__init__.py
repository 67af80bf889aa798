"""Messages at a time, after a delay, or on a cron line."""
