"""Mixed models, series and maps, beside stanli and R."""
