"""The stored formats, each parsed and written in one module. No disk, network or clock."""
