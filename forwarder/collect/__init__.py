"""`forwarder collect`: the metrics in finished input, with no config and no state."""
