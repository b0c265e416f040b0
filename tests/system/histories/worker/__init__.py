"""What runs in a client process. It uses the public API alone."""
