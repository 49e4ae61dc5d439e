"""`--workaround`: a change with which the whole model works, or else a split around the faulty nodes."""
