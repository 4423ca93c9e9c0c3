"""Each machine translates labels and settings into the solver's problem, and its solution into a model."""
