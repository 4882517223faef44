# The defaults, with no seed.
{}
