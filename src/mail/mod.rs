//! The POP3, IMAP and SMTP clients. Nothing here knows of brokers.

mod mailbox;
mod options;
mod submission;

pub use mailbox::{Content, Disposal, Fetched, Listed, Listing, MailId, Mailbox};
pub use options::{Account, Credential, Login, MailboxOptions, Mechanism, Protocol, SmtpOptions};
pub use submission::{Refusal, Submission, Verdict};
