"""What every other package rests on: errors, checked values, seeds and a user's own parts."""
