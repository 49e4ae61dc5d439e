"""What the user asked for: the model, its flags and the options, checked before any build."""
