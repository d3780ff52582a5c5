"""From lists and folders of videos to batches of clips."""
