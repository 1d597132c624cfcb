//! A transformer behind an HTTP or HTTPS URL: one POST for each mail or message.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ureq::http::Uri;
use ureq::{Agent, SendBody};

use super::external::{Channel, check_patience, excerpt};
use crate::failure::{Failure, Pause, Result, Scope};
use crate::pieces::Pieces;
use crate::stop::Stop;
use crate::{limits, net};

#[derive(Clone)]
pub struct Service {
    agent: Agent,
    url: Uri,
    step: String,
    stop: Stop,
}

impl Service {
    pub fn new(url: &str, ca_pem: &Option<Vec<u8>>, stop: &Stop) -> Result<Self> {
        let url: Uri = url.parse().map_err(|error| Failure::bridge("reading the transformer's URL", error))?;
        // User, path and query may all hold secrets.
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let step = format!("asking the transformer at {}{port}", url.host().unwrap_or_default());
        let agent = net::http::agent(ca_pem.as_deref(), limits::TRANSFORM_TIMEOUT)?;
        Ok(Self { agent, url, step, stop: stop.clone() })
    }

    fn post(&self, request: &Pieces) -> Result<String> {
        let broken = |error: ureq::Error| match error {
            ureq::Error::BadUri(_) | ureq::Error::RequireHttpsOnly(_) => {
                Failure::bridge(&self.step, "the URL is not valid")
            }
            error => Failure::new(Scope::Protected, &self.step, error),
        };
        let post = self.agent.post(&self.url).content_type("application/json").header("content-length", request.len());
        let mut response = post.send(SendBody::from_reader(&mut request.reader())).map_err(broken)?;
        let answer = response.body_mut().with_config().limit(limits::FRAME_BYTES as u64).read_to_string();
        let scope = match response.status().as_u16() {
            200..=299 => return answer.map_err(broken),
            422 => Scope::Message,
            429 | 503 => Scope::Bridge,
            _ => Scope::Protected,
        };
        // Only a refusal is quoted: an error page may repeat the URL.
        let words = answer.ok().filter(|_| scope == Scope::Message).map(|words| format!(": {}", excerpt(&words)));
        let cause = format!("it answered {}{}", response.status(), words.unwrap_or_default());
        let seconds = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        // No wait at all would have the bridge reconnect as fast as it can.
        let pause = seconds
            .filter(|&seconds| seconds > 0)
            .map_or(Pause::Backoff, |seconds| Pause::Asked(Duration::from_secs(seconds).min(limits::THROTTLE_WAIT)));
        Err(Failure { pause, ..Failure::new(scope, &self.step, cause) })
    }
}

impl Channel for Service {
    fn step(&self) -> &str {
        &self.step
    }

    fn exchange(&mut self, request: &Arc<Pieces>) -> Result<String> {
        let (service, request, asked) = (self.clone(), Arc::clone(request), Instant::now());
        let patience = || check_patience(&self.step, asked, &self.stop);
        self.stop.run_aside(move || service.post(&request), patience, |error| Failure::bridge(&self.step, error))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn retry_after_is_obeyed_unless_it_is_zero() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let service = Service::new(&url, &None, &Stop::new().unwrap()).unwrap();
        std::thread::spawn(move || {
            for (seconds, socket) in [7, 0].into_iter().zip(listener.incoming().flatten()) {
                BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap() == "{}");
                write!(&socket, "HTTP/1.0 503 Busy\r\nRetry-After: {seconds}\r\n\r\n").unwrap();
            }
        });
        let waits = [(); 2]
            .map(|()| service.post(&b"{}\n".to_vec().into()).unwrap_err())
            .map(|failure| (failure.scope, failure.pause));
        assert_eq!(waits, [(Scope::Bridge, Pause::Asked(Duration::from_secs(7))), (Scope::Bridge, Pause::Backoff)]);
    }
}
