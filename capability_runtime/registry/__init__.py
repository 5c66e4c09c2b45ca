"""What can be run, by id. Nothing in here runs a capability: it reads, resolves and checks them."""
