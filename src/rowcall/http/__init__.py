"""Sending requests: transport, redirects, pace and retries."""
