"""The algebra behind a fit, in symbols and then in numbers. Nothing here is loaded until it is asked for."""
