"""`fit`, and what it returns: relabelled draws, predictions, summaries and diagnostics."""
