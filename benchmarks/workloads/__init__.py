"""One module a topic. A new file here is found without being listed."""
