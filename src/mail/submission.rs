//! A mail for the relay, and what the relay made of it.

use crate::failure::Failure;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Submission {
    /// Empty for the null sender.
    pub sender: String,
    /// Bare addresses; at least one.
    pub recipients: Vec<String>,
    /// The whole mail: every line ends in CRLF, and dots are not doubled.
    pub data: Vec<u8>,
}

/// Each recipient of a submission is in exactly one of the two lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Those for whom the relay has taken the mail.
    pub accepted: Vec<String>,
    pub refused: Vec<Refusal>,
    /// The relay's last words on the mail, which often hold its queue id.
    pub reply: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub recipient: String,
    /// Its scope is always per message.
    pub failure: Failure,
}
