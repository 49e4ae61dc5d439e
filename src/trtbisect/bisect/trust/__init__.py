"""Whether verdicts can be believed: audits of the best so far, and witnesses for the machine."""
