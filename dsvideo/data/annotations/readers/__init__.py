"""A module for each tool. Any module here is a reader, and has:

- `LAYOUTS`, which says what it reads, for the message that refuses other files;
- `read(export)`, which gives an `Annotation`, or None if the file is not of its kind;
- `IS_GENERAL = True`, if the readers of particular tools must be asked first.
"""
