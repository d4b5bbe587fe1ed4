"""Statistics gathered without seeing anyone's input. No torch, no Flower."""
