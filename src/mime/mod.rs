//! Bytes to mail and back. Pure.
