//! Connections, TLS, deadlines, HTTP and credentials.

mod options;

pub use options::{Endpoint, Grant, Identity, OAuth2, Proxy, ProxyKind, Secret, Timeouts, Tls, Trust};
