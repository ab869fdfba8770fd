"""What fills the storage quota, and which of it no round needs any more: the work of `gc`."""
