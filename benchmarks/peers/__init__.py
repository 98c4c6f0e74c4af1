"""The runtimes that darkcl is compared with. None of them is a dependency of the package."""
