"""One module for each notebook: its parameters, its measurements and its answer."""
