"""What a loss or a metric is, as data: its link, outputs and ranges, and the immutable value that holds them."""
