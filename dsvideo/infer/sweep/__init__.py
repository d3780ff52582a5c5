"""Running a model over the clips of many videos."""
