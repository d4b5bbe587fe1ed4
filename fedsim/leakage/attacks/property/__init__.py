"""Did the victim's batch have the property? One score per round."""
