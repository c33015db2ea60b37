"""Parameters, the result store and the sweep runner. Nothing here knows what is being measured."""
