"""Does the victim train on this row? One score per candidate row, over all rounds."""
