//! Server-sent events: a decoder with no I/O, an encoder and a Tower layer.
