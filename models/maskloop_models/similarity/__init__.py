"""Finding the look-alikes of a few examples, in closed form and without PyTorch.

`appearance` learns which cells look like the examples, `candidates` has SAM2 outline those, and `scoring`
tells whole objects from parts, clumps and strays.
"""
