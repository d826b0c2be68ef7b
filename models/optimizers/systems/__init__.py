"""The damped linear systems that give a Levenberg-Marquardt step."""
