"""What clients can do to leak less, and the privacy that noise buys."""
