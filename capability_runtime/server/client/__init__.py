"""The client of a served runtime. It needs none of the server's libraries."""
