"""What the page shows. Only these modules, and the server, know the web library."""
