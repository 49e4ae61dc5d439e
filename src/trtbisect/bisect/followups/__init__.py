"""What is done with a reduced failure: ablation, further failures, other sizes and other targets."""
