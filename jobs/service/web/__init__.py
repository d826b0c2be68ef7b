"""The process that answers over HTTP, and the page that it serves."""
