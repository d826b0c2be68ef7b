"""The most accurate surrogate: a blend of Gaussian processes, trees and networks."""
