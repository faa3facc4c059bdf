"""Converting cells to numbers, times and sample indices, for files and live input alike."""
