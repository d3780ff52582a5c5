"""One self-contained HTML page of runs. Imports no torch."""
