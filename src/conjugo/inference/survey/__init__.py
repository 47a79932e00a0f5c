"""What a density looks like before it is sampled or maximised: its geometry, symmetries and modes."""
