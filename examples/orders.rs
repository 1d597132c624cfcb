//! mailbridge with a transformer of its own for each direction: `transformer-class="orders"`.

use std::process::ExitCode;

use mailbridge::broker::{Body, Message};
use mailbridge::failure::{Failure, Result};
use mailbridge::mime::{Draft, DraftPart, Mail, Role};
use mailbridge::transform::{InboundTransformer, OutboundTransformer, Outgoing, Registry};

fn main() -> ExitCode {
    mailbridge::cli::main(Registry::default().inbound("orders", || Orders).outbound("orders", || Orders))
}

struct Orders;

/// A mail with the subject "Order 17" becomes its text, with the property `orderId`.
impl InboundTransformer for Orders {
    fn transform(&mut self, mail: &Mail<'_>) -> Result<Message> {
        let subject = mail.headers().get("subject").unwrap_or_default();
        let order = subject.strip_prefix("Order ").ok_or_else(|| refuse("the subject names no order"))?;
        let text = mail.body(Role::Plain).ok_or_else(|| refuse("the mail has no plain text"))?;
        let mut message = Message::new(Body::Text(text));
        message.set_property("orderId", order);
        Ok(message)
    }
}

/// A message with the property `orderId` becomes a confirmation with its body attached.
impl OutboundTransformer for Orders {
    fn transform<'a>(&mut self, message: &'a Message) -> Result<Outgoing<'a>> {
        let order = message.property("orderId").ok_or_else(|| refuse("the message has no orderId"))?;
        Ok(Outgoing::Draft(Draft {
            headers: vec![("Subject".to_owned(), format!("Order {order} is confirmed"))],
            parts: vec![
                DraftPart::text("text/plain", "Thank you. The details are attached.\n"),
                DraftPart::file("text/plain; charset=utf-8", &format!("order-{order}.txt"), message.body.as_bytes()),
            ],
        }))
    }
}

fn refuse(cause: &str) -> Failure {
    Failure::message("reading the order", cause)
}
