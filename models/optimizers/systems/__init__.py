"""The damped linear equations that give a Levenberg-Marquardt step, and the ways to solve them."""
