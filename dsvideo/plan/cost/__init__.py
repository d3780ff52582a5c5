"""The bytes and the seconds of a workload in a layout."""
