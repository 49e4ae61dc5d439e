"""`--accuracy`: the engine runs, and its outputs differ from the reference's."""
