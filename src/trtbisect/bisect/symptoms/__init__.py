"""The kinds of failure, each as one object. `base.py` says what a kind decides."""
