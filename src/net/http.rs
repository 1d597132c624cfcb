//! The HTTP client for token endpoints and transformers.

use std::time::Duration;

use ureq::config::Config;
use ureq::http::{Request, Uri};
use ureq::middleware::MiddlewareNext;
use ureq::tls::{PemItem, RootCerts, TlsConfig, TlsProvider};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, SendBody};

use super::{Endpoint, socket};
use crate::failure::{Failure, Result};

/// An agent that returns every status as a response and follows no redirect, which could carry credentials away.
/// It uses the environment's proxy, but never for this machine. `timeout` covers a whole call.
pub fn agent(ca_pem: Option<&[u8]>, timeout: Duration) -> Result<Agent> {
    let roots = ca_pem.map_or(Ok(RootCerts::PlatformVerifier), roots)?;
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build();
    let config = || {
        Agent::config_builder()
            .tls_config(tls.clone())
            .timeout_global(Some(timeout))
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("mailbridge/", env!("CARGO_PKG_VERSION")))
    };
    let build = |config| Agent::with_parts(config, DefaultConnector::new(), LoopbackResolver);
    let direct = build(config().proxy(None).build());
    let route = move |request: Request<SendBody>, next: MiddlewareNext| {
        if request.uri().host().is_some_and(Endpoint::is_loopback) { direct.run(request) } else { next.handle(request) }
    };
    Ok(build(config().middleware(route).build()))
}

fn roots(pem: &[u8]) -> Result<RootCerts> {
    let mut certificates = Vec::new();
    for item in ureq::tls::parse_pem(pem) {
        if let PemItem::Certificate(certificate) = item.map_err(|error| Failure::bridge("reading ca-file", error))? {
            certificates.push(certificate);
        }
    }
    Ok(RootCerts::new_with_certs(&certificates))
}

/// Knows this machine without a hosts file, and without the thread that ureq starts for each lookup.
#[derive(Debug)]
struct LoopbackResolver;

impl Resolver for LoopbackResolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> std::result::Result<ResolvedSocketAddrs, ureq::Error> {
        let Some(host) = uri.host().filter(|host| Endpoint::is_loopback(host)) else {
            return DefaultResolver::default().resolve(uri, config, timeout);
        };
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        let mut addresses = self.empty();
        socket::resolve(host.trim_matches(['[', ']']), port)?.into_iter().for_each(|address| addresses.push(address));
        Ok(addresses)
    }
}
