"""The measurements themselves. Each function runs in a fresh process and returns plain numbers."""
