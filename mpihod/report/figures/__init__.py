"""The figures. Each module offers `pieces(findings)`: those of its figures that the run has results for."""
