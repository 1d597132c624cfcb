//! From a message in hand to a mail for exactly the recipients who may and should get it.

use super::Shared;
use super::source::Job;
use crate::bridge::content::{Composer, Letter};
use crate::bridge::{Seat, policy, records};
use crate::broker::{Destination, Message};
use crate::failure::{Failure, Result, Scope};
use crate::mail::Refusal;

pub struct Author<'a> {
    shared: &'a Shared,
    seat: &'a Seat,
    /// Missing before the first message and after a panic.
    composer: Option<Composer>,
}

impl<'a> Author<'a> {
    pub fn new(shared: &'a Shared, seat: &'a Seat) -> Self {
        Self { shared, seat, composer: None }
    }

    /// The mail, and the recipients that `allowed-recipients` has kept off its envelope.
    pub fn write(&mut self, job: &Job) -> Result<(Letter, Vec<Refusal>)> {
        let mut letter = self.compose(job)?;
        let recipients = &mut letter.submission.recipients;
        if let Some(owed) = records::owed_recipients(&job.message) {
            recipients.retain(|recipient| owed.iter().any(|owed| owed.eq_ignore_ascii_case(recipient)));
            if recipients.is_empty() {
                let remedy = "`requeue --all-recipients` sends the mail to all of them";
                return Err(misaddressed("none of errorRecipients is a recipient", remedy));
            }
        }
        let allowed = self.shared.settings.allowed_recipients.as_ref();
        let barred =
            recipients.extract_if(.., |recipient| allowed.is_some_and(|allowed| !allowed.0.is_match(recipient)));
        let refusal = |recipient: String| Refusal {
            failure: misaddressed(&format!("{recipient} is not allowed"), "see allowed-recipients"),
            recipient,
        };
        let barred = barred.map(refusal).collect();
        Ok((letter, barred))
    }

    pub fn reply(&self, job: &Job, message_id: &str) -> Option<(Destination, Message)> {
        self.composer.as_ref()?.response(&job.message, message_id)
    }

    fn compose(&mut self, job: &Job) -> Result<Letter> {
        let Shared { settings, names, registry, .. } = self.shared;
        let mut composer = match self.composer.take() {
            Some(composer) => composer,
            None => Composer::new(settings, &names.token, registry, &self.seat.stop)?,
        };
        let compose = || Ok(composer.compose(&job.message, &job.id));
        let letter = policy::catch_panic(Scope::Protected, "transforming the message", compose)?;
        self.composer = Some(composer);
        letter
    }
}

fn misaddressed(cause: &str, remedy: &str) -> Failure {
    Failure::new(Scope::Protected, "addressing the mail", cause).remedy(remedy)
}
