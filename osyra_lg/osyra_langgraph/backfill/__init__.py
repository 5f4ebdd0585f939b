"""Back-fill: from the threads in a checkpoint store to signed bundles."""
