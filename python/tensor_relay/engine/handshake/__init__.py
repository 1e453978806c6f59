"""From a connection to a link: authenticate, admit (which the caller does), negotiate."""
