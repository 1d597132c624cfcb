//! The settings of a mail gateway.

use std::time::Duration;

use super::{Intake, Pattern};
use crate::broker::Destination;
use crate::mail::SmtpOptions;
use crate::net::Secret;

#[derive(Clone, Debug, PartialEq)]
pub struct Gateway {
    pub intake: Intake,
    pub smtp: SmtpOptions,
    pub error_queue: Destination,
    pub maillog: bool,
    pub service: Service,
}

/// What the gateway does, apart from the servers that it does it with.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub name: String,
    pub users: Vec<User>,
    /// The queues and topics that this configuration keeps for itself, which no user can reach.
    pub reserved: Vec<String>,
    pub max_sessions: usize,
    pub response_timeout: Duration,
    pub ping_timeout: Duration,
    /// Where none is configured, an update is repeated every `DAY` for as long as its session lives.
    pub update_timeout: Option<Duration>,
    pub simple_exceptions: bool,
    pub stationery: Stationery,
}

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: String,
    pub password: Secret,
    pub address: String,
    /// These match whole names.
    pub publish: Option<Pattern>,
    pub subscribe: Option<Pattern>,
}

/// How the gateway's mails look.
#[derive(Clone, Debug, PartialEq)]
pub struct Stationery {
    pub address: String,
    /// `MESSAGE_ID_TOKEN` in it stands for the messageId.
    pub subject: String,
    pub message_id_file: String,
    /// A format's extension. `None` mirrors the request, here and in `compress`.
    pub format: Option<&'static str>,
    pub compress: Option<bool>,
    pub compress_min_size: usize,
    pub expiry: bool,
    pub expires_header: bool,
    pub xml_declaration: String,
    pub schema_declaration: String,
    pub send_session_id: bool,
    pub send_request_id: bool,
}

impl Service {
    pub const DAY: Duration = Duration::from_secs(86_400);

    /// The defaults.
    pub fn new(name: &str, address: &str) -> Self {
        Self {
            name: name.to_owned(),
            users: Vec::new(),
            reserved: Vec::new(),
            max_sessions: 10,
            response_timeout: Self::DAY,
            ping_timeout: Duration::from_secs(60),
            update_timeout: None,
            simple_exceptions: false,
            stationery: Stationery::new(address),
        }
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.iter().find(|user| user.name == name)
    }
}

impl Stationery {
    pub const MESSAGE_ID_TOKEN: &str = "$_{xmlBlaster/email/messageId}";

    /// The defaults.
    pub fn new(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            subject: format!("XmlBlaster Generated Email {}", Self::MESSAGE_ID_TOKEN),
            message_id_file: "messageId.mid".into(),
            format: None,
            compress: None,
            compress_min_size: 0,
            expiry: true,
            expires_header: true,
            xml_declaration: "<?xml version='1.0' encoding='UTF-8'?>".into(),
            schema_declaration: String::new(),
            send_session_id: true,
            send_request_id: true,
        }
    }
}
