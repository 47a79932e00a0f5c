"""Finding, from the rows, where default priors are centred and how wide they are."""
