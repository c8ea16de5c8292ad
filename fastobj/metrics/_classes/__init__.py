"""The metrics of classes, and the thresholds and cuts that decide those."""
