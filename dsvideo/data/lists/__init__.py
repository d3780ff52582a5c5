"""What a table or a folder means: which videos, which parts of them, and which labels."""
