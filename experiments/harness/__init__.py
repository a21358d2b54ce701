"""What both binaries share: flags, the run folder, the one pass from data to report."""
