"""From each kind of source to chunks: the wanted columns of some rows."""
