"""When the next call on a connection may start. Pure logic: the caller gives the time."""
