"""The tables, pictures and subtitles that the commands write."""
