"""The seams: everything that a host may implement or receive. No I/O."""
