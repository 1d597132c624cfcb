//! For the tests: mailbridge with a transformer that panics at the word "poison".

use std::process::ExitCode;

use mailbridge::broker::{Body, Message};
use mailbridge::failure::Result;
use mailbridge::mime::{Draft, DraftPart, Mail};
use mailbridge::transform::{InboundTransformer, OutboundTransformer, Outgoing, Registry};

fn main() -> ExitCode {
    mailbridge::cli::main(Registry::default().inbound("panicking", || Panicking).outbound("panicking", || Panicking))
}

struct Panicking;

impl InboundTransformer for Panicking {
    fn transform(&mut self, mail: &Mail<'_>) -> Result<Message> {
        assert_ne!(mail.headers().get("subject").as_deref(), Some("poison"));
        Ok(Message::new(Body::Text("fine".to_owned())))
    }
}

impl OutboundTransformer for Panicking {
    fn transform<'a>(&mut self, message: &'a Message) -> Result<Outgoing<'a>> {
        assert_ne!(message.body.as_bytes(), b"poison");
        Ok(Outgoing::Draft(Draft { headers: Vec::new(), parts: vec![DraftPart::text("text/plain", "fine")] }))
    }
}
