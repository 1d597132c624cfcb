//! Every limit and deadline. `docs/limits.md` explains each to users.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

// Mail content

/// One mail, as the server sends it.
pub const MAIL_BYTES: usize = 128 * MIB;
/// The header block of a mail or of one of its parts.
pub const MAIL_HEADER_BYTES: usize = MIB;
/// Multiparts within multiparts.
pub const MIME_DEPTH: usize = 100;
/// Parts of one mail.
pub const MIME_PARTS: usize = 10_000;

// Messages and transformers

/// Recipients of one outbound mail.
pub const RECIPIENTS: usize = 1_000;
/// One property taken from a mail. ActiveMQ refuses a header line of 10 KB, and escaping can double a value.
pub const PROPERTY_BYTES: usize = 4 * KIB;

// Mail servers

/// Opening a connection, up to the end of the TLS handshake.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Silence from a mail server that owes us a reply.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(300);

// Broker

/// The body of one STOMP frame: the largest mail, in base64.
pub const FRAME_BYTES: usize = 192 * MIB;

// Configuration

/// The configuration file.
pub const CONFIG_BYTES: usize = 16 * MIB;

// Daemon

/// How long a stopping bridge may take to finish what is in flight.
pub const STOP_GRACE: Duration = Duration::from_secs(20);
