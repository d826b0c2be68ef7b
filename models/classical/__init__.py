"""Multiple linear regression and support vector regression."""
