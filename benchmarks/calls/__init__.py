"""The processor time of every call other than a plain fit, beside a peer or a stated baseline."""
